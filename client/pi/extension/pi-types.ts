import type { JsonObject } from "../../../service/core/json.ts";

export interface Message {
  jsonrpc: "2.0";
  id?: string | number;
  method?: string;
  params?: JsonObject;
  result?: JsonObject;
  error?: { message?: string };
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

interface Entry {
  name: string;
  config: JsonObject;
  source: string;
}

export type CreateTransport = (entry: Entry, cwd: string, authProvider: unknown) => Transport;

export interface ExtensionApi {
  getCommands(): { name: string }[];
  on(event: "session_start" | "before_provider_request" | "after_provider_response", handler: () => void): void;
  on(
    event: "tool_call",
    handler: (
      event: { toolName: string; input: unknown },
      context: { hasUI: boolean; ui: { confirm(title: string, message: string): Promise<boolean> } },
    ) => Promise<{ block: true; reason: string } | undefined>,
  ): void;
}

export interface Pi {
  getPackageDir(): string;
  createMcpExtension(options: {
    loadConfig(): { servers: Entry[]; errors: string[]; autoEnableCodemode?: boolean };
    createTransport: CreateTransport;
    updateConfig(): void;
  }): (api: ExtensionApi) => void | Promise<void>;
}
