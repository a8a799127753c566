import { pathToFileURL } from "node:url";
import { isObject, type JsonObject } from "../../service/core/json.ts";
import type { Listing } from "../../service/core/schemas/replies.ts";
import { readPrivateJson, writePrivate } from "../runner/private-files.ts";
import { adapterFilters } from "./adapter-policy.ts";
import { type CacheEntry, hasDrifted } from "./drift.ts";
import { metadataCacheModule } from "./find-adapter.ts";
import type { Seed, Seeder } from "./seeder.ts";

const UI_EXTENSION = { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } };

/** The installed adapter's own functions. Its hash recipe changes between versions, so it is never copied here. */
interface MetadataCache {
  computeServerHash(definition: JsonObject, env: NodeJS.ProcessEnv): string;
  serializeTools(tools: unknown[]): JsonObject[];
  serializeResources(resources: unknown[]): JsonObject[];
  serializePrompts(prompts: unknown[]): JsonObject[];
}

interface AdapterTurn {
  adapterDir: string;
  configFile: string;
  cacheFile: string;
  /** The top level of the user's file, less its servers. */
  rest: JsonObject;
  unattended: boolean;
  piMode: "print" | "rpc" | "tui";
}

/** Seeds pi-mcp-adapter, through its `mcp-cache.json`. */
export function adapterSeeder({ adapterDir, configFile, cacheFile, rest, unattended, piMode }: AdapterTurn): Seeder {
  const settings = isObject(rest.settings) ? rest.settings : {};
  const seeded = new Map<Seed, CacheEntry>();
  const load = async (): Promise<MetadataCache> => import(pathToFileURL(metadataCacheModule(adapterDir)).href);
  // Begun now, since it is slow, and a cold plan leaves time for it.
  const loading = load().catch(() => undefined);

  return {
    capabilities: capabilitiesOf(settings, piMode),
    args: ["--mcp-config", configFile],
    env: {},
    refuses: () => undefined,

    async write(seeds, env) {
      const adapter = await loading;
      const definitions = seeds.map((seed): [string, JsonObject] => {
        const { server, entry, listing, report } = seed;
        if (report.status === "switched_off") return [server.name, { ...entry, disabled: true }];
        const definition: JsonObject = {
          ...entry,
          ...adapterFilters(server, settings, unattended),
          inheritEnv: server.inheritEnv,
        };
        if (!listing) return [server.name, definition];
        if (listing.protocolVersion === "2026-07-28") definition.protocolVersion ??= "auto";

        const leave = (reason: string, message: string): void => {
          seed.report = { name: server.name, status: "left_to_pi", reason, message };
        };
        const cached = adapter && entryOf(adapter, definition, listing, env);
        if (cached) seeded.set(seed, cached);
        else leave("adapter_failed", "The installed pi-mcp-adapter could not make a cache entry for it.");
        if (definition.lifecycle === "eager" || definition.lifecycle === "keep-alive") {
          leave("lifecycle", `Its lifecycle is ${definition.lifecycle}, so Pi connects at the start.`);
        }
        return [server.name, definition];
      });
      writePrivate(configFile, JSON.stringify({ ...rest, mcpServers: Object.fromEntries(definitions) }, null, 2));
      const servers = Object.fromEntries([...seeded].map(([seed, entry]) => [seed.server.name, entry]));
      // Written even when empty: with no file at all, the adapter connects to every server.
      writePrivate(cacheFile, JSON.stringify({ version: 1, servers }));
    },

    drifted() {
      const cache = readPrivateJson(cacheFile);
      const found = isObject(cache) && isObject(cache.servers) ? cache.servers : {};
      const changed = [...seeded].filter(([seed, entry]) =>
        hasDrifted(seed, entry, found[seed.server.name], unattended),
      );
      return changed.map(([seed]) => seed.server.name);
    },
  };
}

/** With no `ttlMs` or `cacheScope`: the store has judged freshness, and the adapter would void the entry in mid-turn. */
function entryOf(
  adapter: MetadataCache,
  definition: JsonObject,
  listing: Listing,
  env: NodeJS.ProcessEnv,
): CacheEntry | undefined {
  // The adapter trusts its cache, and exits on a name or description that is not a string.
  const sound = (items: JsonObject[]): JsonObject[] =>
    items
      .filter(({ name, uri = "" }) => typeof name === "string" && typeof uri === "string")
      .map((item) => (typeof (item.description ?? "") === "string" ? item : { ...item, description: undefined }));
  try {
    return {
      configHash: adapter.computeServerHash(definition, env),
      cachedAt: Date.now(),
      tools: adapter.serializeTools(sound(listing.tools)),
      resources: definition.exposeResources === false ? [] : adapter.serializeResources(sound(listing.resources)),
      prompts: adapter.serializePrompts(sound(listing.prompts)),
      instructions: listing.instructions,
    };
  } catch {
    return undefined;
  }
}

function capabilitiesOf(settings: JsonObject, piMode: AdapterTurn["piMode"]): JsonObject {
  const hasUi = piMode !== "print";
  const samples = settings.sampling !== false && (hasUi || settings.samplingAutoApprove === true);
  const elicits = settings.elicitation !== false && hasUi;
  return {
    extensions: UI_EXTENSION,
    ...(samples && { sampling: {} }),
    ...(elicits && { elicitation: { form: {}, ...(piMode === "tui" && { url: {} }) } }),
  };
}
