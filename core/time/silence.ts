/** Calls back if `heard` is not called for a while. A stall of this process does not count as silence. */
export function onSilence(ms: number, callback: () => void): { heard(): void; stop(): void } {
  let count = 0;
  const timer = setTimeout(() => {
    const before = count;
    // What has arrived during a stall is read before this runs.
    setImmediate(() => count === before && callback());
  }, ms);
  return {
    heard() {
      count++;
      timer.refresh();
    },
    stop() {
      count++;
      clearTimeout(timer);
    },
  };
}
