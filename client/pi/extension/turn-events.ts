import { settleWithin } from "../../../core/time/settle-within.ts";
import { END_WAIT_MS } from "../../turn/deadline.ts";
import type { SeededServer, TurnLink } from "../protocol.ts";
import type { ExtensionApi } from "./pi-types.ts";

/** Long enough for the prompt to be on its way, where the model is slow even to send its headers. */
const PROMPT_ON_ITS_WAY_MS = 250;

/** Resolves once the first prompt has left, which is always before the model's first tool call. */
export function afterFirstPrompt(api: ExtensionApi): Promise<void> {
  return new Promise((resolve) => {
    api.on("before_provider_request", () => void setTimeout(resolve, PROMPT_ON_ITS_WAY_MS).unref());
    api.on("after_provider_response", () => resolve());
  });
}

/** The listings that Pi's own connections are making for the runner. */
export class SuppliedListings {
  readonly #underWay = new Map<string, { ended: Promise<void>; end(): void; holdsPrompt: boolean }>();

  /** To be made before Pi's MCP support is set up, so that Pi's end waits here before it closes the connections. */
  constructor(
    api: ExtensionApi,
    private readonly link: TurnLink,
  ) {
    api.on("session_shutdown", () => this.linger());
  }

  begin({ name, supplies, hung }: SeededServer, holdsPrompt: boolean): void {
    if (!supplies || hung || this.#underWay.has(name)) return;
    let end = (): void => {};
    const ended = new Promise<void>((resolve) => {
      end = resolve;
    });
    this.#underWay.set(name, { ended, end, holdsPrompt });
    const leftMs = (this.link.seed.holdUntil ?? 0) - Date.now();
    if (leftMs > 0) setTimeout(() => this.#noteHung(name), leftMs).unref();
  }

  end(name: string): void {
    this.#underWay.get(name)?.end();
    this.#underWay.delete(name);
  }

  /** A short turn would otherwise end them every time, and the server would never be warm. */
  async linger(): Promise<void> {
    if (this.#underWay.size === 0) return;
    const begun = Date.now();
    await settleWithin(Promise.all([...this.#underWay.values()].map(({ ended }) => ended)), END_WAIT_MS.listings);
    this.link.note({ type: "lingered", ms: Date.now() - begun });
    // Pi ends before the prompt's wait does only when it is interrupted, which says nothing about the server.
    for (const [name, { holdsPrompt }] of this.#underWay) if (!holdsPrompt) this.#noteHung(name);
    this.#underWay.clear();
  }

  #noteHung(name: string): void {
    if (this.#underWay.delete(name)) this.link.note({ type: "failed", server: name, code: "timeout" });
  }
}
