import { sum } from "../../core/api/counts.ts";
import type { Place, ServerChange, ServerHistory, ServerTool } from "../../core/api/server-history.ts";
import { go } from "./address.ts";
import type { Requester } from "./api.ts";
import { byId, type Child, element, fill, foreign, table } from "./dom.ts";
import { counted, number, when } from "./format.ts";

/** A browser would be slow to lay out all of a huge server's. */
const MOST_TOOLS = 500;
const NARROWED = " That is what one caller's tool policy lets through. The server may offer more.";

/** One server's changes and tools, in a dialog that is kept fresh. */
export class ServerView {
  readonly #dialog = byId<HTMLDialogElement>("server");
  #name: string | undefined;

  constructor(private readonly requester: Requester) {
    byId("server-close").addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("close", () => {
      if (this.#name !== undefined && !this.#dialog.open) go({ server: undefined });
    });
  }

  show(name: string | undefined): void {
    if (name === this.#name) return;
    this.requester.cancel();
    this.#name = name;
    for (const id of ["server-name", "server-body"]) fill(id);
    this.#dialog.close();
    if (name === undefined) return;
    fill("server-name", ...foreign(name));
    fill("server-body", element("p", "muted", "Loading…"));
    this.#dialog.showModal();
    void this.refresh();
  }

  async refresh(): Promise<void> {
    const name = this.#name;
    if (name === undefined || this.requester.isWaiting) return;
    // A browser would take these for a step in the path.
    if (/^\.{0,2}$/.test(name)) return fill("server-body", element("p", "", "No URL can carry this name."));
    const answer = await this.requester.get<ServerHistory>(`v1/servers/${encodeURIComponent(name)}`);
    if (answer) fill("server-body", ...(answer.ok ? bodyOf(answer.body) : [element("p", "", answer.detail)]));
  }
}

function bodyOf({ listedAt, tools, narrowed, evicted, changes }: ServerHistory): Child[] {
  const size = evicted
    ? "That listing has since left the store."
    : `${counted(tools.length, "tool")}, about ${counted(sum(tools.map(({ tokens }) => tokens)), "token")} in a prompt.`;
  const more = tools.length > MOST_TOOLS ? `The largest ${MOST_TOOLS}` : "largest first";
  return [
    element("p", "muted", `Last listed at ${when(listedAt)}. ${size}${narrowed ? NARROWED : ""}`),
    element("h3", "", "Changes", element("small", "", changes.length > 0 ? "newest first" : "none is known")),
    ...changes.map(changeOf),
    ...(tools.length > 0 ? [element("h3", "", "Tools", element("small", "", more)), toolsOf(tools)] : []),
  ];
}

function toolsOf(tools: ServerTool[]): HTMLElement {
  const rows = tools.slice(0, MOST_TOOLS).map(({ name, description = "", parameters, tokens }) => {
    const bar = element("i", "size");
    bar.style.width = `${(100 * tokens) / (tools[0]?.tokens ?? tokens)}%`;
    const about = element("div", "text", ...foreign(description), element("ul", "", ...parameters.map(parameterOf)));
    return [nameOf(name), element("span", "", number(tokens), bar), about];
  });
  return table(["Tool", "Tokens", "Description and parameters"], rows);
}

function parameterOf({ name, type, required, description = "" }: ServerTool["parameters"][number]): HTMLElement {
  const traits = [type, required && "required"].filter(Boolean).join(", ");
  return element(
    "li",
    "",
    nameOf(name),
    " ",
    element("span", "muted", ...foreign(traits)),
    " ",
    ...foreign(description),
  );
}

function changeOf({
  at,
  added,
  removed,
  places,
  omitted = 0,
  omittedPlaces = 0,
  elsewhere,
}: ServerChange): HTMLElement {
  const namesOf = (label: string, names: string[]): HTMLElement[] =>
    names.length > 0
      ? [element("p", "", label, ...names.flatMap((name, i) => [i > 0 ? ", " : " ", nameOf(name)]))]
      : [];
  const leftOut = `Left out for lack of room: ${number(omitted)} tools or fields, ${counted(omittedPlaces, "place")}.`;
  return element(
    "section",
    "edit",
    element("h4", "", when(at, true), elsewhere ? ", at another address" : ""),
    ...namesOf("Added", added),
    ...namesOf("Removed", removed),
    ...places.map(placeOf),
    ...(omitted + omittedPlaces > 0 ? [element("p", "muted", leftOut)] : []),
  );
}

function placeOf({ tool, path, words, omitted, times }: Place): HTMLElement {
  const notes = [
    times ? ` Differs on every listing, ${counted(times, "time")} so far.` : "",
    omitted ? ` ${counted(omitted, "marked character")} left out.` : "",
  ];
  const label = [...(tool === undefined ? [] : [nameOf(tool), " "]), ...foreign(path.join(" › "))];
  const marked = words.map(({ text, mark }) =>
    element(mark === "removed" ? "del" : mark === "added" ? "ins" : "span", "", ...foreign(text)),
  );
  return element(
    "div",
    "place",
    element("p", "", ...label, element("span", "muted", ...notes)),
    element("p", "text", ...marked),
  );
}

function nameOf(tool: string): HTMLElement {
  return element("code", "", ...foreign(tool));
}
