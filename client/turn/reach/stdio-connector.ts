import type { JSONRPCMessage, Transport } from "@modelcontextprotocol/client";
import { ListingError } from "../../../core/api/failure.ts";
import { redactor } from "../../../core/listing/secrets.ts";
import { Channel } from "../../../core/mcp/channel.ts";
import type { Connector } from "../../../core/mcp/connect.ts";
import { isObject } from "../../../core/text/json.ts";
import { stringifyExactly } from "../../../core/text/long-numbers.ts";
import { writeStderr } from "../../files/stderr.ts";
import type { Flow } from "../../files/valve.ts";
import type { Launch } from "./launch.ts";
import { lineReader, messagesIn } from "./lines.ts";
import { ProcessTree } from "./process-tree.ts";

interface Use {
  /** The connection serves calls too, and not only a listing. */
  lasts: boolean;
  showsStderr: boolean;
  flow: Flow | undefined;
}

/** Each connection is a process of its own, started only when the one before has ended. */
export function stdioConnector(launch: Launch, use: Use): Connector {
  let previous: Promise<void> = Promise.resolve();
  return {
    hasSse: false,
    open(_wire, signal) {
      const transport = new StdioTransport(launch, use, previous, (error) => channel.fail(error));
      const channel = new Channel(transport, signal, use.lasts);
      previous = transport.ended;
      return { channel, isListening: true, close: () => channel.close() };
    },
  };
}

/** The SDK's own transport ends only the child, and leaves behind the server that `npx` or a shell started. */
class StdioTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  readonly ended: Promise<void>;
  #markEnded = (): void => {};
  #tree: ProcessTree | undefined;
  #closed = false;

  constructor(
    private readonly launch: Launch,
    private readonly use: Use,
    private readonly turn: Promise<void>,
    private readonly fail: (error: unknown) => void,
  ) {
    this.ended = new Promise((resolve) => {
      this.#markEnded = resolve;
    });
  }

  async start(): Promise<void> {
    await this.turn;
    if (this.#closed) return;
    const { command, args, cwd, env } = this.launch;
    // An agent's user may have to read it, such as where to sign in.
    const onStderr =
      this.use.lasts && this.use.showsStderr
        ? redactingWriter(this.launch, (text) => writeStderr(text, this.#tree?.child.stderr))
        : undefined;
    const unstarted = ({ code }: NodeJS.ErrnoException): void =>
      this.fail(
        new ListingError("unreachable", `The command could not be started (${code}). Check "command" and "cwd".`),
      );
    try {
      this.#tree = new ProcessTree(command, args, { cwd, env, onStderr });
    } catch (error) {
      return unstarted(error as Error);
    }
    const { child } = this.#tree;
    child.on("error", unstarted).stderr.on("close", () => onStderr?.());
    // A grandchild that holds the pipe open must not hide that the server has gone.
    child.on("exit", () => setTimeout(() => child.stdout.destroy(), 100).unref());
    child.on("close", (code, signal) => {
      this.fail(
        new ListingError(
          "unreachable",
          `The server ended${this.use.lasts ? "" : " before it was listed"} (${signal ?? `exit code ${code}`}).`,
        ),
      );
    });
    const take = lineReader((line) => this.#receive(line), this.use.lasts);
    child.stdout.on("data", (chunk: Buffer) => {
      try {
        take(chunk);
        // What an ended server has left in the pipe is little, and has to be read before that is closed.
        if (child.exitCode === null && child.signalCode === null) this.use.flow?.toClient.hold(child.stdout);
      } catch (error) {
        child.stdout.destroy();
        this.fail(error);
      }
    });
  }

  async send(message: JSONRPCMessage): Promise<void> {
    const [stdin, line] = [this.#tree?.child.stdin, `${stringifyExactly(message)}\n`];
    if (stdin && this.use.flow) this.use.flow.toServer.write(stdin, line);
    else stdin?.write(line);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#tree?.end();
    this.#markEnded();
  }

  #receive(line: string): void {
    for (const message of messagesIn(line)) {
      if (!isObject(message.result)) delete message.result;
      this.onmessage?.(message as JSONRPCMessage);
    }
  }
}

/** Holds back a tail that may be the start of a credential, until more text comes or the writer is called with none. */
function redactingWriter(launch: Launch, write: (text: string) => void): (more?: string) => void {
  const secrets = launch.secrets().flatMap(({ text, kind }) => (kind === "credential" ? text : []));
  const redact = redactor(secrets);
  let held = "";
  return (more) => {
    const text = redact(held + (more ?? ""));
    let at =
      more === undefined ? text.length : Math.max(0, text.length - Math.max(0, ...secrets.map(({ length }) => length)));
    while (at < text.length && !secrets.some((secret) => secret.startsWith(text.slice(at)))) at++;
    held = text.slice(at);
    if (at > 0) write(text.slice(0, at));
  };
}
