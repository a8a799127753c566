export function number(count: number): string {
  return count.toLocaleString();
}

export function counted(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Never 0% or 100% unless that is exact. */
export function percent(part: number, whole: number): string {
  if (whole === 0) return "–";
  const share = (100 * part) / whole;
  if (share > 0 && share < 1) return "<1%";
  return share > 99 && share < 100 ? ">99%" : `${Math.round(share)}%`;
}

export function duration(ms: number): string {
  return ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** With its day, unless that is today. */
export function when(at: number, withSeconds = false): string {
  const date = new Date(at);
  const day = date.toDateString() === new Date().toDateString() ? {} : ({ month: "short", day: "numeric" } as const);
  const second = withSeconds ? "2-digit" : undefined;
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second });
}

/** Counts are kept by the bucket, so they tell no exact time. */
export function between(at: number, bucketMs: number): string {
  return `between ${when(at)} and ${when(at + bucketMs)}`;
}
