import { setImmediate as yieldToLoop } from "node:timers/promises";
import type { MessagePort, Worker } from "node:worker_threads";

// Copying 16 MiB from one thread to the other holds up both, so large bytes are moved instead.

const LARGE_BYTES = 256 * 1024;
/** An upload's bytes stand this deep in their message. */
const DEPTH = 4;

const toTransfer = new WeakSet<Uint8Array>();

/** Marks bytes that this thread will not read again. They are empty here once they have been posted. */
export function transfer<Bytes extends Uint8Array>(bytes: Bytes): Bytes {
  // A slice shares its memory with others.
  if (bytes.length >= LARGE_BYTES && bytes.length === bytes.buffer.byteLength) toTransfer.add(bytes);
  return bytes;
}

/** For bytes that this thread keeps: a copy to transfer, made a piece at a time. */
export async function copyToTransfer(bytes: Uint8Array): Promise<Uint8Array> {
  if (bytes.length < LARGE_BYTES) return bytes;
  const copy = new Uint8Array(bytes.length);
  for (let at = 0; at < bytes.length; at += LARGE_BYTES) {
    copy.set(bytes.subarray(at, at + LARGE_BYTES), at);
    await yieldToLoop();
  }
  return transfer(copy);
}

export function post(to: MessagePort | Worker, message: unknown): void {
  to.postMessage(message, transfersIn(message, DEPTH));
}

/** A buffer arrives from another thread as a plain array of bytes. */
export function asBuffer({ buffer, byteOffset, length }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, length);
}

function transfersIn(value: unknown, depth: number): ArrayBuffer[] {
  if (value instanceof Uint8Array) return toTransfer.has(value) ? [value.buffer as ArrayBuffer] : [];
  if (depth === 0 || typeof value !== "object" || value === null) return [];
  return Object.values(value).flatMap((member) => transfersIn(member, depth - 1));
}
