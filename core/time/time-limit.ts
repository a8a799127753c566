import { ListingError } from "../api/failure.ts";

interface TimeLimit {
  ms: number;
  /** What the listing fails with, as a `timeout`, when its time is up. */
  message: string;
  /** Calls the listing off sooner. */
  stop: AbortSignal | undefined;
  /** What it then fails with. Default: the reason of `stop`. */
  stopError?: ListingError;
}

/** Runs a listing with the signal that ends it. */
export async function withTimeLimit<T>(limit: TimeLimit, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const { ms, message, stop, stopError } = limit;
  stop?.throwIfAborted();
  const control = new AbortController();
  const onStop = (): void => control.abort(stopError ?? stop?.reason);
  const timer = setTimeout(() => control.abort(new ListingError("timeout", message)), ms);
  stop?.addEventListener("abort", onStop);
  try {
    return await work(control.signal);
  } finally {
    clearTimeout(timer);
    stop?.removeEventListener("abort", onStop);
  }
}
