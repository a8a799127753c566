import { CAUSES, type Cause } from "../service/core/causes.ts";
import { explainSession } from "../service/core/explain-session.ts";
import type { SessionState } from "../service/core/schemas/replies.ts";
import type { Answer, Requester } from "./api.ts";
import { byId, type Child, element, fill, prose, table } from "./dom.ts";
import { when } from "./format.ts";

/** Why one session's turns were cold. Its answer names the session and the time, and is kept fresh. */
export class LookUp {
  #id: string | undefined;

  constructor(private readonly requester: Requester) {
    byId("look-up").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#id = byId<HTMLInputElement>("session").value;
      fill("looked-up", `Looking up “${this.#id.trim()}”…`);
      fill("answer");
      void this.#ask(this.#id);
    });
  }

  refresh(): void {
    if (this.#id !== undefined && !this.requester.isWaiting) void this.#ask(this.#id);
  }

  clear(): void {
    this.requester.cancel();
    this.#id = undefined;
    byId<HTMLInputElement>("session").value = "";
    fill("looked-up");
    fill("answer");
  }

  async #ask(id: string): Promise<void> {
    // A browser would take these for a step in the path.
    const isNoId = id === "." || id === "..";
    const answer: Answer<SessionState> | undefined = isNoId
      ? { ok: false, status: 400, code: "invalid_request", detail: "That is no session's id." }
      : await this.requester.get<SessionState>(`v1/sessions/${encodeURIComponent(id)}`);
    if (!answer) return;
    // An id may end in a space, but a pasted one seldom means to.
    if (!answer.ok && answer.status === 404 && id.trim() && id.trim() !== id) {
      this.#id = id.trim();
      return this.#ask(this.#id);
    }
    fill("looked-up", "Session ", element("b", "", id), `, as of ${when(Date.now(), true)}`);
    fill("answer", ...(answer.ok ? tablesOf(answer.body) : [element("p", "", ...prose(answer.detail))]));
  }
}

function tablesOf(session: SessionState): Child[] {
  const { servers, drops } = explainSession(session);
  const time = (at: number): HTMLElement => element("time", "", when(at, true));
  const rows = together(servers).map(({ name, state, at, cause, needsRemedy }) => [
    name,
    element("span", state === "fresh" ? "good" : state === "expired" ? "" : "bad", state),
    time(at),
    because(cause, needsRemedy),
  ]);
  const dropped = together(drops).map(({ name, times, at, cause }) => [
    name,
    String(times),
    time(at),
    because(cause, false),
  ]);
  const tables = [
    ...(session.noScope ? [element("p", "", "Its last plan: ", because("no_scope", true))] : []),
    ...(rows.length > 0 ? [table(["Server", "Now", "Last cold", "Because"], rows)] : []),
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

function because(cause: Cause, withRemedy: boolean): HTMLElement {
  // A later replica may know a cause that this page does not.
  const { meaning = "", remedy = "" } = CAUSES[cause] ?? {};
  const text = withRemedy ? `${meaning} ${remedy}` : meaning;
  return element("span", "because", element("code", "", cause), " ", element("span", "muted", ...prose(text)));
}
