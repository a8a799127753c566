import { sum } from "../../core/api/counts.ts";
import type { Advice, ServerStats, Stats } from "../../core/api/stats.ts";
import { addressOf } from "./address.ts";
import { type Child, element, fill, foreign, prose, table } from "./dom.ts";
import { between, counted, duration, number, percent } from "./format.ts";

const HEAD = ["Server", "Turns", "Waited", "Failed", "Time to list", "p95", "Waits over time"];

export function showServers({ servers, minutes, bucketMs }: Stats): void {
  if (servers.length === 0) {
    fill("servers", element("p", "muted", "No server was planned in this period."));
    return;
  }
  const all = table(
    HEAD,
    servers.map((server) => cellsOf(server, minutes)),
  );
  for (const [i, row] of [...all.querySelectorAll("tbody tr")].entries()) {
    const server = servers[i] as ServerStats;
    const notes = [...server.advice.map((each) => adviceOf(each, bucketMs)), ...changesOf(server, minutes, bucketMs)];
    if (notes.length === 0) continue;
    row.after(element("tr", "advice", Object.assign(element("td", "", ...notes), { colSpan: HEAD.length })));
  }
  fill("servers", all);
}

function cellsOf(
  { name, others, statuses, errors, waited, waits, listMs }: ServerStats,
  buckets: Stats["minutes"],
): (Node | string)[] {
  const [turns, failed] = [sum(Object.values(statuses)) - (statuses.skipped ?? 0), sum(Object.values(errors))];
  // A bar is a share of its bucket's turns, so that a busy hour does not look like trouble.
  const bars = waits.map((count, i) => {
    const bar = element("i", count > 0 ? "waited" : "");
    if (count > 0) bar.style.height = `${(100 * count) / Math.max(count, buckets[i]?.turns ?? 0)}%`;
    return bar;
  });
  return [
    others ? name : opener(name, ...foreign(name)),
    number(turns),
    percent(waited, turns),
    element("span", failed > 0 ? "bad" : "", number(failed)),
    listMs ? duration(listMs.p50) : "–",
    listMs ? duration(listMs.p95) : "–",
    Object.assign(element("span", "spark", ...bars), { ariaHidden: "true" }),
  ];
}

function adviceOf({ code, message, since, until }: Advice, bucketMs: number): HTMLElement {
  const times = [
    ...(since ? [element("b", "", `Began ${between(since, bucketMs)}. `)] : []),
    ...(until ? [element("b", "", `Last seen ${between(until - bucketMs, bucketMs)}. `)] : []),
  ];
  return element("p", until ? "ended" : "", element("code", "tag", code), ...times, ...prose(message));
}

function changesOf(
  { name, others, changed, changes }: ServerStats,
  buckets: Stats["minutes"],
  bucketMs: number,
): HTMLElement[] {
  const last = buckets[changes.findLastIndex((count) => count > 0)];
  if (!last || others) return [];
  const times = `${changed === 1 ? "Once," : `${counted(changed, "time")}, last`} ${between(last.at, bucketMs)}. `;
  const link = opener(name, "See what changed");
  return [element("p", "change", element("code", "tag", "changed"), element("b", "", times), link)];
}

function opener(name: string, ...label: Child[]): HTMLElement {
  return Object.assign(element("a", "", ...label), { href: addressOf({ server: name }) });
}
