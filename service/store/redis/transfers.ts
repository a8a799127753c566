import type { Socket } from "node:net";
import { type Cluster, Command, type Redis } from "ioredis";

/** Between two looks. Less is the trickle of a Redis that is in trouble. */
const LEAST_BYTES = 64 * 1024;

/** Node has no public word on how much of one large write has left. Its own idle timer reads this field. */
type Wire = Socket & { _handle?: { writeQueueSize?: number } | null };

/** Tells a connection that is busy with large content from one that is silent. */
export class Transfers {
  readonly #seen = new WeakMap<Socket, { read: number; unsent: number; movedAt: number }>();

  constructor(private readonly client: Redis | Cluster) {}

  look(tick: number): void {
    for (const { stream } of this.#masters()) {
      if (!stream) continue;
      const now = { read: stream.bytesRead, unsent: (stream as Wire)._handle?.writeQueueSize ?? 0 };
      const before = this.#seen.get(stream) ?? { ...now, movedAt: 0 };
      // A write that the system takes at once proves nothing, since it does so for a frozen Redis too.
      const sent = before.unsent === 0 ? 0 : Math.abs(before.unsent - now.unsent);
      const hasMoved = now.read - before.read >= LEAST_BYTES || sent >= LEAST_BYTES;
      this.#seen.set(stream, { ...now, movedAt: hasMoved ? tick : before.movedAt });
    }
  }

  /** The tick at which content last moved on the connection that serves this key. */
  movedAt(key: string): number {
    const stream = this.#nodeOf(key)?.stream;
    return (stream && this.#seen.get(stream)?.movedAt) ?? 0;
  }

  #nodeOf(key: string): Redis | undefined {
    if (!("slots" in this.client)) return this.client;
    const [master] = this.client.slots[new Command("get", [key]).getSlot()] ?? [];
    return this.#masters().find(({ options }) => `${options.host}:${options.port}` === master);
  }

  #masters(): Redis[] {
    return "slots" in this.client ? this.client.nodes("master") : [this.client];
  }
}
