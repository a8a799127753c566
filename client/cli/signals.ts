const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;

/** Gives the function that stops listening. */
export function onSignals(handler: (signal: NodeJS.Signals) => void): () => void {
  for (const signal of SIGNALS) process.on(signal, handler);
  return () => {
    for (const signal of SIGNALS) process.off(signal, handler);
  };
}

/** Ends this process as the signal would have, so that its parent can tell. */
export async function dieBy(signal: NodeJS.Signals): Promise<number> {
  const { constants } = await import("node:os");
  // Node ignores the first, and opens its inspector on the second.
  if (signal !== "SIGPIPE" && signal !== "SIGUSR1") process.kill(process.pid, signal);
  return 128 + constants.signals[signal];
}

/** Runs `work`; a signal calls it off, lets it end its child processes, and only then takes effect. */
export async function untilSignalled<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const control = new AbortController();
  const stopListening = onSignals((signal) => control.abort(signal));
  try {
    return await work(control.signal);
  } finally {
    stopListening();
    if (control.signal.aborted) process.exit(await dieBy(control.signal.reason as NodeJS.Signals));
  }
}
