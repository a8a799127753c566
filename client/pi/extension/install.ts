import { isObject, type JsonObject } from "../../../service/core/json.ts";
import { readPrivateJson } from "../../runner/private-files.ts";
import { askBeforeCalls } from "./approvals.ts";
import { defaultTransportOf } from "./pi-runtime.ts";
import type { CreateTransport, ExtensionApi, Pi } from "./pi-types.ts";
import { refuseAdapter } from "./refuse-adapter.ts";
import { SEED_VARIABLE, type SeedFile } from "./seed-file.ts";
import { SeededTransport } from "./seeded-transport.ts";

/** Long enough for the prompt to be on its way, where the model is slow even to send its headers. */
const PRECONNECT_AFTER_MS = 250;

/** Runs Pi's built-in MCP on the turn's servers, with those that have a listing answered from it. */
export async function installSeededMcp(api: ExtensionApi, pi: Pi): Promise<void> {
  const source = process.env[SEED_VARIABLE] ?? "";
  const found = readPrivateJson(source);
  const seed =
    isObject(found) && found.version === 1 && Array.isArray(found.servers) ? (found as unknown as SeedFile) : undefined;
  // With no seed there are no servers: the user's own `mcp.json` does not have this turn's policy.
  const servers = seed?.servers ?? [];
  const errors = seed ? [] : [`mcp-tool-store: the seed file in ${SEED_VARIABLE} is missing or not to be trusted`];

  refuseAdapter(api);

  const createDefault = await defaultTransportOf(pi.getPackageDir());
  const unused = new Map(servers.map(({ name, listing }) => [name, listing]));
  const seeded: SeededTransport[] = [];
  const createTransport: CreateTransport = (entry, cwd, authProvider) => {
    const open = (): ReturnType<CreateTransport> => createDefault(entry, cwd, authProvider);
    const listing = unused.get(entry.name);
    // A seed serves once. When Pi connects again it has a reason to ask the server.
    unused.delete(entry.name);
    if (!listing) return open();
    const transport = new SeededTransport(listing, "url" in entry.config, open);
    seeded.push(transport);
    return transport;
  };

  await pi.createMcpExtension({
    loadConfig: () => ({
      servers: servers.map(({ name, config }) => ({ name, config: expanded(config), source })),
      autoEnableCodemode: seed?.autoEnableCodemode,
      errors,
    }),
    createTransport,
    // A change made in `/mcp` holds for this turn; the seed file is no place to save it.
    updateConfig: () => {},
  })(api);
  askBeforeCalls(api, servers);

  if (!seed?.preconnect) return;
  const connectAll = (): void => {
    for (const transport of seeded.splice(0)) transport.connect().catch(() => {});
  };
  api.on("before_provider_request", () => void setTimeout(connectAll, PRECONNECT_AFTER_MS).unref());
  api.on("after_provider_response", connectAll);
}

/** Pi fills in variables in `headers` and `env` only. */
function expanded(config: JsonObject): JsonObject {
  const fill = (value: unknown): unknown =>
    Array.isArray(value)
      ? value.map(fill)
      : String(value).replace(/\$\{(\w+)\}/g, (_, name: string) => process.env[name] ?? "");
  const filled = ["url", "args", "cwd"].filter((field) => field in config).map((field) => [field, fill(config[field])]);
  return { ...config, ...Object.fromEntries(filled) };
}
