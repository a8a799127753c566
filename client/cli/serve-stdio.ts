import { LIMITS } from "../../core/api/limits.ts";
import { stringifyExactly } from "../../core/text/long-numbers.ts";
import { type Id, type Message, RPC } from "../agent/messages.ts";
import type { McpTransport } from "../agent/pipe.ts";
import type { Flow } from "../files/valve.ts";
import { lineReader, messagesIn } from "../turn/reach/lines.ts";
import { complain } from "./terminal.ts";

/**
 * Joins stdin and stdout to a transport, and tells `onWrite` of each message to the client. It resolves when the signal comes, when
 * stdout is closed, or when stdin has ended and the open requests are answered, for which they get `graceMs`.
 */
export async function serveStdio(
  transport: McpTransport,
  flow: Flow,
  onWrite: () => void,
  signal: AbortSignal,
  graceMs: number = LIMITS.defaultDeadlineMs,
): Promise<void> {
  const [requests, questions] = [new Set<Id | undefined>(), new Set<Id | undefined>()];
  let hasEnded = false;
  let end = (_failure?: unknown): void => {};
  const ended = new Promise<unknown>((resolve) => {
    end = resolve;
  });

  const write = (message: Message): void =>
    flow.toClient.write(process.stdout, `${stringifyExactly({ jsonrpc: "2.0", ...message })}\n`);
  const toServer = (message: Message): unknown => transport.send(message).catch(end);
  const windDown = (): void => {
    // Nobody is left to answer the server's own requests.
    for (const id of questions)
      toServer({ jsonrpc: "2.0", id, error: { code: RPC.internal, message: "The client has gone." } });
    questions.clear();
    if (requests.size === 0) end();
  };
  transport.onmessage = (message: Message): void => {
    onWrite();
    write(message);
    if (message.method === undefined) requests.delete(message.id);
    else if (message.id !== undefined) questions.add(message.id);
    if (hasEnded) windDown();
  };
  const take = lineReader((line) => {
    const messages: Message[] = messagesIn(line);
    if (messages.length === 0 && line.trim() !== "")
      complain("A line on stdin is not a JSON-RPC message, and was passed over.");
    for (const message of messages) {
      const { id, method, params } = message;
      if (method === undefined) questions.delete(id);
      else if (method === "notifications/cancelled") requests.delete(params?.requestId as Id);
      else if (id !== undefined && method !== "subscriptions/listen") requests.add(id);
      toServer(message);
    }
  }, true);
  const read = (chunk: Buffer): void => {
    try {
      take(chunk);
      flow.hold(process.stdin);
    } catch (error) {
      end(error);
    }
  };
  const onEnd = (): void => {
    // The last line need not end in a line break.
    read(Buffer.from("\n"));
    hasEnded = true;
    windDown();
    setTimeout(end, graceMs).unref();
  };
  signal.addEventListener("abort", () => end());
  process.stdout.on("error", () => end());
  process.stdin.on("data", read).on("end", onEnd).on("error", onEnd);

  const failure = await ended;
  process.stdin.destroy();
  transport.onmessage = undefined;
  await transport.close();
  const cause =
    failure instanceof Error ? failure.message : `It was not answered within ${graceMs} ms of the end of stdin.`;
  if (failure || hasEnded) for (const id of requests) write({ id, error: { code: RPC.internal, message: cause } });
  if (failure) throw failure;
}
