import type { Readable, Writable } from "node:stream";
import { stringifyExactly } from "../../core/text/long-numbers.ts";
import type { Flow } from "../files/valve.ts";
import { lineReader, messagesIn } from "../turn/reach/lines.ts";
import type { Message } from "./messages.ts";
import type { McpTransport } from "./pipe.ts";

/** Joins a transport to a client that speaks JSON lines over these streams, until its input is closed. */
export function joinLines(
  transport: McpTransport,
  input: Readable,
  output: Writable,
  flow: Flow,
  onMessage?: (message: Message) => void,
): void {
  transport.onmessage = (message) => flow.toClient.write(output, `${stringifyExactly(message)}\n`);
  const take = lineReader((line) => {
    for (const message of messagesIn(line)) {
      transport.send(message).catch(() => {});
      onMessage?.(message);
    }
  }, true);
  const read = (chunk: Buffer): void => {
    try {
      take(chunk);
      flow.hold(input);
    } catch {
      input.destroy();
    }
  };
  for (const stream of [input, output]) stream.on("error", () => {});
  input.on("data", read).on("close", () => void transport.close().finally(() => output.destroy()));
}
