import { EventEmitter } from "node:events";
import type { JsonObject } from "../../../core/text/json.ts";

export interface Message {
  jsonrpc: "2.0";
  id?: string | number;
  method?: string;
  params?: JsonObject;
  result?: JsonObject;
  error?: { code?: number; message?: string };
}

export interface Transport {
  start(): Promise<void>;
  send(message: Message, options?: { signal?: AbortSignal }): Promise<void>;
  close(): Promise<void>;
  onMessage(listener: (message: Message) => void): () => void;
  onError(listener: (error: Error) => void): () => void;
  onClose(listener: () => void): () => void;
  setProtocolVersion?(version: string): void;
  readonly sendsHeaders?: boolean;
}

/** The listeners of a transport of ours. */
export class TransportEvents {
  protected readonly events = new EventEmitter();
  readonly onMessage = this.#listenTo<[Message]>("message");
  readonly onError = this.#listenTo<[Error]>("fault");
  readonly onClose = this.#listenTo<[]>("close");

  #listenTo<Args extends unknown[]>(event: string): (listener: (...args: Args) => void) => () => void {
    return (listener) => {
      const untyped = listener as (...args: unknown[]) => void;
      this.events.on(event, untyped);
      return () => void this.events.off(event, untyped);
    };
  }
}

interface Entry {
  name: string;
  config: JsonObject;
  source: string;
}

export type CreateTransport = (entry: Entry, cwd: string, authProvider: unknown) => Transport;

type Source = { sourceInfo: { path: string } };
type Handler<Event, Result = undefined> = (event: Event) => Result | undefined | Promise<Result | undefined>;

/** What Pi gives each handler. */
export interface Context {
  hasUI: boolean;
  ui: {
    confirm(title: string, message: string): Promise<boolean>;
    select(title: string, options: string[]): Promise<string | undefined>;
  };
  abort(): void;
}

export interface ExtensionApi {
  events: { on(channel: string, handler: (data: unknown) => void): void };
  getCommands(): ({ name: string } & Source)[];
  getAllTools(): ({ name: string } & Source)[];
  registerTool(definition: object): void;
  registerMcpServer(name: string, config: JsonObject): void;
  unregisterMcpServer(name: string): void;
  sendUserMessage(text: string, options: { expandPromptTemplates: boolean }): void;
  on(
    event:
      | "session_start"
      | "session_shutdown"
      | "resources_discover"
      | "turn_start"
      | "before_provider_request"
      | "after_provider_response",
    handler: (event: unknown, context: Context) => void | Promise<void>,
  ): void;
  on(event: "input", handler: Handler<{ text: string; source: string }, { action: "handled" }>): void;
  on(
    event: "tool_result",
    handler: Handler<{ toolName: string; details: unknown; content: { text?: string }[] }, { content: object[] }>,
  ): void;
  on(
    event: "tool_call",
    handler: (
      event: { toolName: string; input: unknown },
      context: Context,
    ) => Promise<{ block: true; reason: string } | undefined>,
  ): void;
}

export interface Pi {
  VERSION: string;
  getPackageDir(): string;
  getAgentDir(): string;
  /** An older Pi has none. */
  createMcpExtension?(options: {
    loadConfig(): { servers: Entry[]; errors: string[]; autoEnableCodemode?: boolean };
    createTransport?: CreateTransport;
    updateConfig?(entry: Entry, fields: JsonObject): void;
    startupWaitMs?: number;
  }): (api: ExtensionApi) => void | Promise<void>;
}
