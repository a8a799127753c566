import { once } from "node:events";
import { type MessagePort, Worker } from "node:worker_threads";
import { type BirpcReturn, createBirpc } from "birpc";
import { failureOf, ListingError, OVERLOADED } from "../../../core/api/failure.ts";
import type { Changes, Failure } from "../../../core/api/replies.ts";
import type { ServerTool } from "../../../core/api/server-history.ts";
import { noRoomForBytes } from "../../../core/mcp/listing-meter.ts";
import type { Edits } from "../../insight/edits.ts";
import type { UploadReader } from "./clean-upload.ts";
import type { Order, Preflighter, Taken } from "./preflighter.ts";
import { asBuffer, copyToTransfer, post, transfer } from "./transfer.ts";

/** Less is not worth a message. */
const TOLD_BYTES = 64 * 1024;

interface ThreadSide extends Pick<Preflighter, "compare" | "editsBetween" | "toolsBySize" | "baselineOf"> {
  /** A failure is a value here, since an error loses its class on the way. */
  take(id: number, order: Order): Promise<Taken | { failure: Failure }>;
  abort(id: number): void;
  readUpload: UploadReader;
}

interface MainSide {
  read(id: number, bytes: number): void;
}

interface Thread {
  worker: Worker;
  rpc: BirpcReturn<ThreadSide, MainSide>;
}

/** Does cold work on a thread of its own, so that neither a huge listing nor a flood of small ones holds up a warm plan. */
export class PreflightThread implements Preflighter {
  readonly #readers = new Map<number, (bytes: number) => void>();
  #thread: Thread | undefined;
  #nextId = 0;

  /** `script` calls `servePreflights`. If its thread dies, that is told to `onFault`, and the next call starts another. */
  constructor(
    private readonly script: URL,
    private readonly env: NodeJS.ProcessEnv,
    private readonly onFault: (error: unknown) => void,
  ) {}

  /** Loads the thread now, so that the first cold plan does not wait for it. */
  async start(): Promise<void> {
    await once(this.#current().worker, "message");
  }

  take(order: Order, signal: AbortSignal, admits: (bytes: number) => boolean): Promise<Taken> {
    signal.throwIfAborted();
    const [id, { rpc }] = [this.#nextId++, this.#current()];
    let onAbort = (): void => {};
    return new Promise<Taken>((resolve, reject) => {
      const end = (reason: unknown): void => {
        reject(reason);
        rpc.abort.asEvent(id).catch(() => {});
      };
      onAbort = () => end(signal.reason);
      signal.addEventListener("abort", onAbort);
      this.#readers.set(id, (bytes) => admits(bytes) || end(noRoomForBytes()));
      rpc.take(id, order).then((taken) => {
        if ("failure" in taken) reject(new ListingError(taken.failure.code, taken.failure.message, taken.failure));
        else resolve({ ...taken, bytes: asBuffer(taken.bytes) });
      }, reject);
    }).finally(() => {
      signal.removeEventListener("abort", onAbort);
      this.#readers.delete(id);
    });
  }

  compare(before: Uint8Array, after: Uint8Array): Promise<Changes | undefined> {
    return this.#onCopies(before, after, (rpc, ...copies) => rpc.compare(...copies));
  }

  editsBetween(before: Uint8Array, after: Uint8Array): Promise<Edits | undefined> {
    return this.#onCopies(before, after, (rpc, ...copies) => rpc.editsBetween(...copies));
  }

  async toolsBySize(bytes: Uint8Array): Promise<ServerTool[]> {
    const copy = await copyToTransfer(bytes);
    return this.#current().rpc.toolsBySize(copy);
  }

  async baselineOf(bytes: Uint8Array): Promise<Uint8Array> {
    const copy = await copyToTransfer(bytes);
    return this.#current().rpc.baselineOf(copy);
  }

  /** Empties `body`, and throws `ListingError` if the thread ends over it. */
  readonly readUpload: UploadReader = async (body) => {
    const upload = await this.#current().rpc.readUpload(transfer(body));
    if ("listings" in upload)
      for (const each of upload.listings) if ("bytes" in each) each.bytes = asBuffer(each.bytes);
    return upload;
  };

  async close(): Promise<void> {
    await this.#thread?.worker.terminate();
  }

  /** Returns undefined if the thread ends over it. */
  async #onCopies<T>(
    before: Uint8Array,
    after: Uint8Array,
    call: (rpc: Thread["rpc"], before: Uint8Array, after: Uint8Array) => Promise<T>,
  ): Promise<T | undefined> {
    const copies = await Promise.all([copyToTransfer(before), copyToTransfer(after)]);
    const { rpc } = this.#current();
    return call(rpc, ...copies).catch((error: unknown) => (rpc.$closed ? undefined : Promise.reject(error)));
  }

  #current(): Thread {
    if (this.#thread) return this.#thread;
    const worker = new Worker(this.script, { env: this.env });
    const rpc = createBirpc<ThreadSide, MainSide>(
      { read: (id, bytes) => this.#readers.get(id)?.(bytes) },
      { post: (message) => post(worker, message), on: (take) => worker.on("message", take), timeout: -1 },
    );
    worker.on("error", this.onFault).on("exit", () => {
      this.#thread = undefined;
      rpc.$close(new ListingError("overloaded", "The service's listing thread has ended.", OVERLOADED));
    });
    this.#thread = { worker, rpc };
    return this.#thread;
  }
}

/** The thread's own side. */
export function servePreflights(port: MessagePort, preflighter: Preflighter, readUpload: UploadReader): void {
  const controls = new Map<number, AbortController>();
  const take: ThreadSide["take"] = (id, order) => {
    const control = new AbortController();
    controls.set(id, control);
    let untold = 0;
    // The budget is the main thread's, which aborts a listing that passes it.
    const admits = (bytes: number): boolean => {
      untold += bytes;
      if (untold < TOLD_BYTES) return true;
      void rpc.read.asEvent(id, untold);
      untold = 0;
      return true;
    };
    return preflighter
      .take(order, control.signal, admits)
      .then((taken) => ({ ...taken, bytes: transfer(taken.bytes) }))
      .catch((error: unknown) => ({ failure: failureOf(error) }))
      .finally(() => controls.delete(id));
  };
  const readAndTransfer: UploadReader = async (body) => {
    const upload = await readUpload(body);
    if ("listings" in upload) for (const each of upload.listings) if ("bytes" in each) transfer(each.bytes);
    return upload;
  };
  const abort = (id: number): void => controls.get(id)?.abort(new ListingError("timeout", "It was called off."));
  const { compare, editsBetween, toolsBySize, baselineOf } = preflighter;
  const rpc = createBirpc<MainSide, ThreadSide>(
    { take, abort, compare, editsBetween, toolsBySize, baselineOf, readUpload: readAndTransfer },
    { post: (message) => post(port, message), on: (receive) => port.on("message", receive) },
  );
  // Any message tells `start` that the thread has loaded.
  void rpc.read.asEvent(-1, 0);
}
