import { sum } from "../service/core/counts.ts";
import type { Advice, ServerStats } from "../service/core/schemas/stats.ts";
import { element, fill, prose, table } from "./dom.ts";
import { duration, number, percent, when } from "./format.ts";

const HEAD = ["Server", "Turns", "Waited", "Failed", "Time to list", "p95", "Waits over time"];

export function showServers(servers: ServerStats[]): void {
  if (servers.length === 0) {
    fill("servers", element("p", "muted", "No server was planned in this period."));
    return;
  }
  const peak = Math.max(...servers.flatMap(({ waits }) => waits));
  const all = table(
    HEAD,
    servers.map((server) => cellsOf(server, peak)),
  );
  for (const [i, row] of [...all.querySelectorAll("tbody tr")].entries()) {
    const advice = servers[i]?.advice ?? [];
    if (advice.length === 0) continue;
    row.after(
      element("tr", "advice", Object.assign(element("td", "", ...advice.map(adviceOf)), { colSpan: HEAD.length })),
    );
  }
  fill("servers", all);
}

function cellsOf({ name, statuses, errors, waited, waits, listMs }: ServerStats, peak: number): (Node | string)[] {
  const [turns, failed] = [sum(Object.values(statuses)) - (statuses.skipped ?? 0), sum(Object.values(errors))];
  const bars = waits.map((count) => {
    const bar = element("i", count > 0 ? "waited" : "");
    if (count > 0) bar.style.height = `${(100 * count) / peak}%`;
    return bar;
  });
  return [
    name,
    number(turns),
    percent(waited, turns),
    element("span", failed > 0 ? "bad" : "", number(failed)),
    listMs ? duration(listMs.p50) : "–",
    listMs ? duration(listMs.p95) : "–",
    Object.assign(element("span", "spark", ...bars), { ariaHidden: "true" }),
  ];
}

function adviceOf({ code, message, since }: Advice): HTMLElement {
  const start = since === undefined ? [] : [element("b", "", `Since ${when(since)}. `)];
  return element("p", "", element("code", "tag", code), ...start, ...prose(message));
}
