import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { EnvHttpProxyAgent, fetch, type RequestInit, type Response } from "undici";
import { ListingError } from "../api/failure.ts";
import { bareHost, type EgressRules, isNamed, mayDial, mayResolve } from "./egress-rules.ts";

const REDIRECTS = [301, 302, 307, 308];
const MOST_REDIRECTS = 5;
/** For each address of a dual-stack host, as in Pi. Node's own 250 ms gives up on a slow link. */
const ADDRESS_MS = 2_000;

interface DialerOptions {
  /** `undefined` on a runner, which may reach whatever the agent may. */
  rules: EgressRules | undefined;
  /** For `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. */
  env: NodeJS.ProcessEnv;
  /**
   * Ends all its connections, even one still being made, which `close` leaves. Only for a short-lived dialer: Node
   * keeps each socket for as long as the signal lives.
   */
  signal?: AbortSignal;
  resolve?(host: string): Promise<LookupAddress[]>;
}

/** The only way out to an MCP server: resolve, judge, then dial that same address. */
export class Dialer {
  readonly #agent: EnvHttpProxyAgent;
  readonly #hasProxy: boolean;

  constructor(private readonly options: DialerOptions) {
    const { env, signal } = options;
    const httpProxy = withScheme(env.http_proxy || env.HTTP_PROXY);
    const httpsProxy = withScheme(env.https_proxy || env.HTTPS_PROXY);
    const noProxy = env.no_proxy || env.NO_PROXY || "";
    this.#hasProxy = httpProxy !== "" || httpsProxy !== "";
    // Each listing has a time limit of its own, and a tool call may take as long as its caller lets it.
    const connect = { lookup: this.#lookup, signal, autoSelectFamilyAttemptTimeout: ADDRESS_MS };
    this.#agent = new EnvHttpProxyAgent({ httpProxy, httpsProxy, noProxy, connect, headersTimeout: 0, bodyTimeout: 0 });
  }

  async fetch(url: URL, init: RequestInit): Promise<Response> {
    const { rules } = this.options;
    if (rules) await this.#judge(rules, bareHost(url.hostname));
    let at = url;
    for (let hops = 0; ; hops++) {
      const response = await fetch(at, { ...init, redirect: "manual", dispatcher: this.#agent });
      const location = REDIRECTS.includes(response.status) && response.headers.get("location");
      if (!location || hops === MOST_REDIRECTS) return response;
      await response.body?.cancel();
      const next = URL.parse(location, at.href);
      if (next?.origin !== url.origin) {
        const details = { httpStatus: response.status };
        throw new ListingError("egress_denied", "The server redirects to another origin.", details);
      }
      at = next;
    }
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }

  /** A socket looks up neither an address, nor a name that goes to the proxy, so those are judged here. */
  async #judge(rules: EgressRules, host: string): Promise<void> {
    if (isIP(host)) {
      if (!mayDial(rules, host, host)) throw denied();
    } else if (this.#hasProxy) {
      const addresses = await this.#resolve(host).catch((error: unknown) => {
        // Behind a proxy there may be no DNS. A name then passes only where its address could hardly matter.
        if (error instanceof ListingError || !(rules.allow === "local" || isNamed(rules, host))) throw error;
        return [];
      });
      // The proxy picks the address, so all must pass.
      if (!addresses.every(({ address }) => mayDial(rules, host, address))) throw denied();
    }
  }

  async #resolve(host: string): Promise<LookupAddress[]> {
    const { rules, resolve } = this.options;
    if (rules && !mayResolve(rules, host)) throw denied();
    return resolve ? resolve(host) : lookup(host, { all: true });
  }

  readonly #lookup: LookupFunction = (host, { all }, done) => {
    const { rules } = this.options;
    this.#resolve(host).then(
      (found) => {
        const allowed = found.filter(({ address }) => !rules || mayDial(rules, host, address));
        const [first] = allowed;
        if (!first) done(denied(), []);
        else if (all) done(null, allowed);
        else done(null, first.address, first.family);
      },
      (error: Error) => done(error, []),
    );
  };
}

export function withScheme(proxy = ""): string {
  return proxy === "" || proxy.includes("://") ? proxy : `http://${proxy}`;
}

function denied(): ListingError {
  return new ListingError("egress_denied", "The service may not dial this address. See TOOL_STORE_ALLOW_HOSTS.");
}
