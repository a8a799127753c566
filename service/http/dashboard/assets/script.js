// MEANINGS is put before this script by page.ts. All text reaches the page as text nodes, never as markup.
const COLOURS = [
  "#8d99a8",
  "#4c7fe8",
  "#a98467",
  "#9a6be0",
  "#63b3c9",
  "#d97ab8",
  "#e0564f",
  "#2fa889",
  "#e8a23a",
  "#a3b545",
  "#5b5fa8",
];
const REASONS = Object.keys(MEANINGS.drops);
const REFRESH_MS = 3000;
const FEWEST_MINUTES = 15;

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString();
const sum = (counts) => counts.reduce((total, count) => total + (count ?? 0), 0);
const clock = (at, timeStyle = "short") => new Date(at).toLocaleTimeString([], { timeStyle });
let key = "";

function element(tag, { style, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

async function get(path) {
  const response = await fetch(path, { headers: key ? { authorization: `Bearer ${key}` } : {} });
  return { status: response.status, body: await response.json() };
}

async function refresh() {
  const { status, body } = await get("v1/stats").catch(() => ({ body: { detail: "The service cannot be reached." } }));
  const needsKey = status === 401 || status === 403;
  byId("sign-in").hidden = !needsKey;
  if (needsKey && key) Object.assign(byId("sign-in-note"), { textContent: body.detail, className: "failing" });
  if (needsKey || status === 200) document.querySelector("main").hidden = needsKey;
  byId("state").className = status === 200 ? "" : "trouble";
  byId("state").textContent =
    status === 200 ? `Last hour, all replicas · ${clock(Date.now(), "medium")}` : needsKey ? "" : body.detail;
  if (status !== 200) return;
  showFigures(body.minutes);
  showChart(body.minutes);
  showReasons(body.minutes);
}

function showFigures(minutes) {
  const total = (...names) => sum(minutes.flatMap(({ statuses }) => names.map((name) => statuses[name])));
  const figures = {
    reused: total("reused", "stale"),
    listed: total("listed", "relist"),
    unavailable: total("unavailable"),
  };
  const all = sum(Object.values(figures));
  byId("rate").textContent = all ? `${(Math.floor((1000 * figures.reused) / all) / 10).toFixed(1)}%` : "–";
  for (const [id, count] of Object.entries(figures)) byId(id).textContent = number(count);
}

function showChart(hour) {
  const firstBusy = hour.findIndex(({ statuses, drops }) => Object.keys({ ...statuses, ...drops }).length > 0);
  const minutes = hour.slice(Math.min(Math.max(firstBusy, 0), hour.length - FEWEST_MINUTES));
  const peak = Math.max(...minutes.map(({ drops }) => sum(Object.values(drops))));
  const bars = minutes.map(({ at, drops }) => {
    const present = REASONS.filter((reason) => drops[reason]);
    const title = [clock(at), ...present.map((reason) => `${reason}: ${number(drops[reason])}`)].join("\n");
    const parts = present.map((reason) =>
      element("i", { style: { flex: drops[reason], background: colourOf(reason) } }),
    );
    return element(
      "div",
      { title, style: { height: `${(100 * sum(Object.values(drops))) / (peak || 1)}%` } },
      ...parts,
    );
  });
  const label = peak
    ? element("p", {}, `${number(peak)} a minute`)
    : element("p", { className: "empty" }, "No listing was dropped in the last hour.");
  byId("chart").replaceChildren(...bars, label);
  const ticks = [minutes[0], minutes[Math.floor(minutes.length / 2)]].map(({ at }) => clock(at));
  byId("axis").replaceChildren(...[...ticks, "now"].map((text) => element("span", {}, text)));
}

function showReasons(minutes) {
  const totals = REASONS.map((reason) => [reason, sum(minutes.map(({ drops }) => drops[reason]))]).sort(
    (a, b) => b[1] - a[1],
  );
  const items = totals.map(([reason, count]) =>
    element(
      "li",
      { className: count ? "" : "none" },
      element("i", { style: { background: colourOf(reason) } }),
      element("code", {}, reason),
      element("b", {}, number(count)),
      element("span", { className: "muted" }, MEANINGS.drops[reason]),
    ),
  );
  byId("reasons").replaceChildren(...items);
}

function colourOf(reason) {
  return COLOURS[REASONS.indexOf(reason) % COLOURS.length];
}

async function lookUp(id) {
  const { status, body } = await get(`v1/sessions/${encodeURIComponent(id)}`).catch(() => ({
    body: { detail: "The service cannot be reached." },
  }));
  if (status !== 200)
    return [
      element("p", {}, body.detail, body.code === "session_not_found" ? " Its next turn is cold, as first_seen." : ""),
    ];
  const time = (at) => element("time", {}, clock(at, "medium"));
  const why = (reason) =>
    element(
      "span",
      {},
      element("code", {}, reason),
      element("span", { className: "muted" }, MEANINGS.drops[reason] ?? MEANINGS.others[reason] ?? ""),
    );
  const held = body.servers.map(({ name, state, reason, listedAt }) => [
    name,
    element("span", { className: state }, state),
    time(listedAt),
    why(reason),
  ]);
  const failing = body.failures.map(({ name, code, at }) => [
    name,
    element("span", { className: "failing" }, "failing"),
    time(at),
    why(code),
  ]);
  const together = Map.groupBy(body.drops, ({ reason, at }) => `${reason} ${at}`).values();
  const drops = [...together].map((all) => [
    all.map(({ name }) => name).join(", "),
    "dropped",
    time(all[0].at),
    why(all[0].reason),
  ]);
  const rows = [
    ...section(["Server", "Now", "Last cold", "Because"], [...failing, ...held]),
    ...section(["Latest drops", "", "At", "Because"], drops),
  ];
  return [
    rows.length > 0
      ? element("table", {}, ...rows)
      : element("p", {}, "The session holds no listing, and has lost none."),
  ];
}

function section(head, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return rows.length > 0 ? [row("th", head), ...rows.map((cells) => row("td", cells))] : [];
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // What a header cannot carry is no part of any key.
  key = byId("key")
    .value.trim()
    .replace(/[^\x21-\x7e]/g, "?");
  byId("key").value = "";
  refresh();
});
byId("look-up").addEventListener("submit", async (event) => {
  event.preventDefault();
  byId("answer").replaceChildren(...(await lookUp(byId("session").value)));
});
setInterval(() => document.hidden || !byId("sign-in").hidden || refresh(), REFRESH_MS);
refresh();
