import type { Health } from "../../core/api/replies.ts";
import type { Stats } from "../../core/api/stats.ts";
import { addressOf, currentView, go } from "./address.ts";
import { Requester } from "./api.ts";
import { byId, fill } from "./dom.ts";
import { when } from "./format.ts";
import { LookUp } from "./look-up.ts";
import { ServerView } from "./server-view.ts";
import { showServers } from "./servers.ts";
import { Turns } from "./turns.ts";

const REFRESH_MS = 3_000;
/** A day or a week costs more to read, and moves less. */
const SLOW_REFRESH_MS = 30_000;
/** The largest week takes several seconds to add up. */
const LONG_READ_MS = 30_000;
const KEY_NOTE = "It stays in this page, and is forgotten when you leave.";

let key = "";
/** When the figures on the page were read. */
let shownAt: number | undefined;
const requester = new Requester(() => key);
const [turns, lookUp] = [new Turns(), new LookUp(new Requester(() => key))];
const [serverView, health] = [new ServerView(new Requester(() => key)), new Requester(() => "")];
const main = document.querySelector("main") as HTMLElement;

const periods = [...document.querySelectorAll<HTMLInputElement>("#range input")];
let hours = 0;

async function refresh(): Promise<void> {
  const answer = await requester.get<Stats>(`v1/stats?hours=${hours}`, hours === 1 ? undefined : LONG_READ_MS);
  if (!answer) return;
  if (!answer.ok && (answer.status === 401 || answer.status === 403)) return signOut(key ? answer.detail : undefined);
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = key === "";
  showDetails();
  if (!answer.ok) {
    const isRedis = answer.code === "store_unavailable";
    return warn(isRedis ? "Redis is down, so every turn is cold, and is counted later." : answer.detail);
  }
  shownAt = Date.now();
  main.hidden = false;
  main.classList.remove("old");
  fill("warning");
  fill("tenant", answer.body.tenant);
  fill("as-of", `All replicas, as of ${when(shownAt, true)}`);
  turns.show(answer.body);
  showServers(answer.body);
}

function showDetails(): void {
  const { server, session } = currentView();
  serverView.show(server);
  lookUp.show(session);
}

/** The address alone says what is shown, so a link, Back and a reload all come to the same view. */
function followAddress(): void {
  const period = periods.find(({ value }) => value === currentView().hours) ?? (periods[0] as HTMLInputElement);
  period.checked = true;
  // If the new period cannot be read, the last one's figures must not stand under its title.
  if (hours !== Number(period.value)) clearFigures();
  if (hours !== 0 && byId("sign-in").hidden) showDetails();
  hours = Number(period.value);
  void refresh();
}

function warn(trouble: string): void {
  main.classList.add("old");
  fill("warning", trouble, shownAt === undefined ? "" : ` The figures below are old: from ${when(shownAt, true)}.`);
}

function clearFigures(): void {
  shownAt = undefined;
  turns.show(undefined);
  for (const id of ["as-of", "servers"]) fill(id);
}

/** Leaves nothing of the tenant's in the page, since another may sign in next. */
function signOut(refusal?: string): void {
  key = "";
  requester.cancel();
  lookUp.show(undefined);
  serverView.show(undefined);
  clearFigures();
  for (const id of ["tenant", "warning"]) fill(id);
  main.hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  Object.assign(byId("sign-in-note"), { textContent: refusal ?? KEY_NOTE, className: refusal ? "bad" : "muted" });
  byId("key").focus();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = byId<HTMLInputElement>("key");
  // What a header cannot carry is no part of any key.
  key = field.value.trim().replace(/[^\x21-\x7e]/g, "?");
  field.value = "";
  void refresh();
});
byId("sign-out").addEventListener("click", () => {
  signOut();
  history.replaceState(null, "", addressOf({ server: undefined, session: undefined }));
});
byId("range").addEventListener("change", ({ target }) => go({ hours: (target as HTMLInputElement).value }));
addEventListener("hashchange", followAddress);

function keepFresh(): void {
  if (document.hidden || !byId("sign-in").hidden) return;
  const isDue = hours === 1 || main.classList.contains("old") || Date.now() - (shownAt ?? 0) >= SLOW_REFRESH_MS;
  if (isDue && !requester.isWaiting) void refresh();
  else if (!health.isWaiting) void checkHealth();
  lookUp.refresh();
  void serverView.refresh();
}

/** This check costs next to nothing, so an outage shows at once whatever the period. */
async function checkHealth(): Promise<void> {
  const answer = await health.get<Health>("healthz");
  const isWell = !answer || (answer.ok && answer.body.store === "up");
  if (!isWell && !requester.isWaiting && byId("sign-in").hidden) await refresh();
}
setInterval(keepFresh, REFRESH_MS);
document.addEventListener("visibilitychange", keepFresh);
followAddress();
