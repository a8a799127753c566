import type { Readable, Writable } from "node:stream";

const MOST_UNREAD_BYTES = 8 * 2 ** 20;

/** Backpressure: while a reader is far behind, what feeds it is not read either, so that memory stays bounded. */
export class Valve {
  #caughtUp: Promise<void> | undefined;

  /** Returns a promise only while the reader is behind. */
  readonly whenRead = (): Promise<void> | undefined => this.#caughtUp;

  write(stream: Writable, text: string): void {
    stream.write(text);
    if (this.#caughtUp || stream.destroyed || stream.writableLength < MOST_UNREAD_BYTES) return;
    this.#caughtUp = new Promise((resolve) => {
      const open = (): void => {
        stream.off("drain", open).off("close", open).off("error", open);
        this.#caughtUp = undefined;
        resolve();
      };
      stream.on("drain", open).on("close", open).on("error", open);
    });
  }

  /** For a `data` listener: pauses the source until the reader has caught up. */
  hold(source: Readable): void {
    if (this.#caughtUp) source.pause();
    this.#caughtUp?.then(() => source.resume());
  }
}

/** The two ways between an agent and a server. */
export class Flow {
  readonly toClient = new Valve();
  readonly toServer = new Valve();

  /** The agent's requests wait for either way, since some are answered from the plan. */
  hold(requests: Readable): void {
    (this.toServer.whenRead() ? this.toServer : this.toClient).hold(requests);
  }
}
