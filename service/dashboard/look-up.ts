import { type Because, because, explainSession } from "../../core/api/explain-session.ts";
import type { SessionState } from "../../core/api/replies.ts";
import { go } from "./address.ts";
import type { Answer, Requester } from "./api.ts";
import { byId, type Child, element, fill, foreign, prose, table } from "./dom.ts";
import { when } from "./format.ts";

const WARM = "Turns do not wait for it: it was shared, is listed beside or ahead of them, or is kept by minTtlMs.";

/** Why one session's turns were cold. Its answer names the session and the time, and is kept fresh. */
export class LookUp {
  #id: string | undefined;

  constructor(private readonly requester: Requester) {
    byId("look-up").addEventListener("submit", (event) => {
      event.preventDefault();
      go({ session: byId<HTMLInputElement>("session").value });
      this.refresh();
    });
  }

  show(id: string | undefined): void {
    if (id === this.#id) return;
    this.requester.cancel();
    this.#id = id;
    byId<HTMLInputElement>("session").value = id ?? "";
    fill("looked-up", ...(id ? foreign(`Looking up “${id.trim()}”…`) : []));
    fill("answer");
    this.refresh();
  }

  refresh(): void {
    if (this.#id && !this.requester.isWaiting) void this.#ask(this.#id);
  }

  async #ask(id: string): Promise<void> {
    // A browser would take these for a step in the path.
    const isNoId = id === "." || id === "..";
    const answer: Answer<SessionState> | undefined = isNoId
      ? { ok: false, status: 400, code: "invalid_request", detail: "That is no session's id." }
      : await this.requester.get<SessionState>(`v1/sessions/${encodeURIComponent(id)}`);
    if (!answer) return;
    // An id may end in a space, but a pasted one seldom means to.
    if (!answer.ok && answer.status === 404 && id.trim() && id.trim() !== id) return this.#ask(id.trim());
    fill("looked-up", "Session ", element("b", "", ...foreign(id)), `, as of ${when(Date.now(), true)}`);
    fill("answer", ...(answer.ok ? tablesOf(answer.body) : [element("p", "", ...prose(answer.detail))]));
  }
}

function tablesOf(session: SessionState): Child[] {
  const { servers, drops } = explainSession(session);
  const { outageAt } = session;
  const time = (at: number): HTMLElement => element("time", "", when(at, true));
  const rows = together(servers).map(({ name, state, at, because: why }) => [
    element("span", "", ...foreign(name)),
    element("span", state === "fresh" ? "good" : state === "expired" ? "" : "bad", state),
    time(at),
    why ? cold(why) : element("span", "", element("code", "good", "warm"), " ", element("span", "muted", WARM)),
  ]);
  const dropped = together(drops).map(({ name, times, at, because: why }) => [
    element("span", "", ...foreign(name)),
    String(times),
    time(at),
    cold(why),
  ]);
  const tables = [
    ...(session.noScope ? [element("p", "", "Its last plan: ", cold(because("no_scope")))] : []),
    ...(outageAt ? [element("p", "", "Its turn at ", time(outageAt), ": ", cold(because("store_unavailable")))] : []),
    ...(rows.length > 0 ? [table(["Server", "Now", "Taken", "Because"], rows)] : []),
    ...(dropped.length > 0 ? [table(["Latest drops", "Times", "Last", "Because"], dropped)] : []),
  ];
  return tables.length > 0 ? tables : [element("p", "", "The session holds no listing, and has lost none.")];
}

/** A new speaker makes all servers cold at once, which is one row. */
function together<Row extends { name: string }>(rows: Row[]): Row[] {
  const groups = new Map<string, Row>();
  for (const row of rows) {
    const key = JSON.stringify({ ...row, name: "" });
    const earlier = groups.get(key);
    groups.set(key, earlier ? { ...row, name: `${earlier.name}, ${row.name}` } : row);
  }
  return [...groups.values()];
}

function cold({ cause, text }: Because): HTMLElement {
  return element("span", "because", element("code", "", cause), " ", element("span", "muted", ...prose(text)));
}
