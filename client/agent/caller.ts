import { META, MODERN_VERSION, VERSION } from "../../core/api/version.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { withInput } from "./bridge.ts";
import { type Id, METHOD_NOT_FOUND, type Message } from "./messages.ts";
import { type Approve, Pipe } from "./pipe.ts";
import { causes, ToolCallError } from "./tool-call-error.ts";
import type { Upstream } from "./upstream.ts";

/** The client behind `turn.call`. It speaks the era of the listing, and can tell a server its roots and no more. */
export class Caller {
  readonly #pipe: Pipe;
  readonly #waiting = new Map<Id | undefined, (answer: Message) => void>();
  readonly #meta: JsonObject | undefined;
  #count = 0;

  constructor(
    private readonly upstream: Upstream,
    approve: Approve | undefined,
  ) {
    const client = upstream.ownClient;
    const clientInfo = { name: "mcp-tool-store", version: VERSION };
    const meta = {
      [META.version]: MODERN_VERSION,
      [META.clientInfo]: clientInfo,
      [META.capabilities]: client.capabilities,
    };
    this.#meta = client.isModern ? meta : undefined;
    this.#pipe = new Pipe(upstream, approve, client);
    this.#pipe.onmessage = (message: Message) => {
      const { id, method } = message;
      if (method === undefined) this.#waiting.get(id)?.(message);
      else if (id !== undefined) void this.#pipe.send({ jsonrpc: "2.0", id, ...this.#answerTo(method) });
    };
  }

  async call(name: string, args: JsonObject, signal: AbortSignal | undefined): Promise<JsonObject> {
    const { execution } = this.upstream.toolNamed(name) ?? {};
    const asTask = isObject(execution) && execution.taskSupport === "required";
    const params = { name, arguments: args, ...(asTask && { task: {} }) };
    const result = await withInput(
      (more) => this.#request("tools/call", { ...params, ...more }, signal),
      async ({ method = "" }) => this.#resultOf(this.#answerTo(method)),
    );
    if (!asTask || !isObject(result.task)) return result;
    const { taskId } = result.task;
    return this.#request("tasks/result", { taskId }, signal).catch((error: unknown) => {
      if (signal?.aborted) this.#request("tasks/cancel", { taskId }).catch(() => {});
      throw error;
    });
  }

  async #request(method: string, params: JsonObject, signal?: AbortSignal): Promise<JsonObject> {
    signal?.throwIfAborted();
    const id = this.#count++;
    const send = (message: Message): Promise<void> => this.#pipe.send({ jsonrpc: "2.0", ...message });
    let cancel = (): void => {};
    const answer = await new Promise<Message>((resolve, reject) => {
      cancel = () => {
        reject(signal?.reason);
        void send({ method: "notifications/cancelled", params: { requestId: id } });
      };
      signal?.addEventListener("abort", cancel);
      this.#waiting.set(id, resolve);
      void send({ id, method, params: { ...params, _meta: this.#meta } });
    }).finally(() => {
      this.#waiting.delete(id);
      signal?.removeEventListener("abort", cancel);
    });
    return this.#resultOf(answer);
  }

  #answerTo(method: string): Message {
    const { roots = [] } = this.upstream.server.reachOptions;
    return method === "ping"
      ? { result: {} }
      : method === "roots/list"
        ? { result: { roots } }
        : { error: METHOD_NOT_FOUND };
  }

  #resultOf({ result = {}, error }: Message): JsonObject {
    if (error)
      throw causes.get(error) ?? new ToolCallError(this.upstream.server.name, "rpc_error", String(error.message));
    return result;
  }
}
