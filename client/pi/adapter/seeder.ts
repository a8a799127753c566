import type { Listing } from "../../../core/api/replies.ts";
import { MODERN_VERSION } from "../../../core/api/version.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { stringsIn } from "../../config/globs.ts";
import { attempt, readPrivateJson } from "../../files/private-files.ts";
import type { Seeder } from "../seeder.ts";
import {
  capabilitiesOf,
  connectsAtStart,
  KEPT_FIELDS,
  listingIn,
  loadMetadataCache,
  type MetadataCache,
  overSocket,
} from "./internals.ts";
import { adapterFilters } from "./policy.ts";

const NO_LISTING: Listing = { tools: [], resources: [], prompts: [], capabilities: {}, warnings: [] };

interface AdapterTurn {
  adapterDir: string;
  files: { id: string; config: string; cache: string };
  /** The top level of the user's file, less its servers. */
  rest: JsonObject;
  unattended: boolean;
  piMode: "print" | "rpc" | "tui";
  /** Our extension is there to have the adapter connect to what is not seeded. */
  isBeside: boolean;
  isTooOld: boolean;
}

/** Seeds pi-mcp-adapter, through its `mcp-cache.json`. */
export function adapterSeeder({
  adapterDir,
  files,
  rest,
  unattended,
  piMode,
  isBeside,
  isTooOld,
}: AdapterTurn): Seeder {
  const settings = isObject(rest.settings) ? rest.settings : {};
  // All of the turn's entries have this time, so that an entry which Pi has written back stands out.
  const cachedAt = Date.now() - 1;
  const seeded = new Map<string, JsonObject>();
  let adapter: MetadataCache | undefined;

  return {
    clientCapabilities: capabilitiesOf(settings, piMode),
    keepsFields: KEPT_FIELDS,
    adapter: { folder: adapterDir, configFile: files.config, cacheFile: files.cache, isTooOld },
    listsOf: ({ rest: entry }) => (entry.exposeResources === false ? ["tools", "prompts"] : undefined),

    holdsPromptFor: () => true,

    async load() {
      adapter = await loadMetadataCache(adapterDir);
    },

    describe(server, { entry, listing, socket, pins }, env) {
      const config: JsonObject = {
        ...entry,
        ...adapterFilters(server, settings, unattended),
        inheritEnv: server.inheritEnv,
      };
      // The adapter would make a tool of each resource, and none of those is pinned.
      if (pins) config.exposeResources = false;
      // No tool has this name. It changes the entry's hash, so that the adapter takes nothing from a cache that we failed to move.
      config.excludeTools = [...stringsIn(config.excludeTools), `tool-store-turn:${files.id}`];
      if (listing?.protocolVersion === MODERN_VERSION) config.protocolVersion ??= "auto";
      // In these two cases the tools could not be added later, so the adapter has to wait for the server by itself.
      const canConnectLater = isBeside && settings.freezeDirectTools !== true && !/\s/.test(server.name);
      const source = listing ?? (canConnectLater ? NO_LISTING : undefined);
      const cacheEntry =
        source && attempt(() => adapter && entryOf(adapter, overSocket(config, socket), source, env, cachedAt));
      if (!listing) return { config, socket, cacheEntry };
      if (!cacheEntry) {
        const message = "The installed pi-mcp-adapter could not make a cache entry for it.";
        return { config, socket, connects: { reason: "adapter_failed", message } };
      }
      seeded.set(server.name, cacheEntry);
      if (!connectsAtStart(config)) return { config, socket, cacheEntry };
      const message = `Its lifecycle is ${config.lifecycle}, so Pi connects at the start.`;
      return { config, socket, cacheEntry, connects: { reason: "lifecycle", message } };
    },

    collect(servers, listMs) {
      const cache = readPrivateJson(files.cache);
      const entries = isObject(cache) && isObject(cache.servers) ? cache.servers : {};
      for (const server of servers) {
        const [written, seed] = [entries[server.name], seeded.get(server.name)];
        if (!isObject(written) || written.cachedAt === cachedAt || !Array.isArray(written.tools)) continue;
        if (server.state.lister !== "agent" && seed?.configHash !== written.configHash) continue;
        const { protocolVersion, warnings } = server.listing ?? {};
        server.observe(listingIn(written), listMs, seed && { ...listingIn(seed).listing, protocolVersion, warnings });
      }
    },
  };
}

/** With no `ttlMs` or `cacheScope`: the store has judged freshness, and the adapter would void the entry in mid-turn. */
function entryOf(
  adapter: MetadataCache,
  definition: JsonObject,
  listing: Listing,
  env: NodeJS.ProcessEnv,
  cachedAt: number,
): JsonObject {
  // The adapter trusts its cache, and exits on a name or description that is not a string.
  const sound = (items: JsonObject[]): JsonObject[] =>
    items
      .filter(({ name, uri = "" }) => typeof name === "string" && typeof uri === "string")
      .map((item) => (typeof (item.description ?? "") === "string" ? item : { ...item, description: undefined }));
  return {
    configHash: adapter.computeServerHash(definition, env),
    cachedAt,
    tools: adapter.serializeTools(sound(listing.tools)),
    resources: definition.exposeResources === false ? [] : adapter.serializeResources(sound(listing.resources)),
    prompts: adapter.serializePrompts(sound(listing.prompts)),
    instructions: listing.instructions,
  };
}
