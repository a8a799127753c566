import { existsSync } from "node:fs";
import { join } from "node:path";
import { isAtLeast, valuesOf } from "../../command-line.ts";
import { attempt } from "../../files/private-files.ts";
import { commandAmong, type Load } from "../adapter/internals.ts";
import { LEAST_PI, runtimeOf } from "../builtin/internals.ts";
import { isRestricted, needsGuard, SEED_VARIABLE, type TurnLink } from "../protocol.ts";
import { setUpAdapter } from "./adapter.ts";
import { expanded, runBuiltinMcp } from "./builtin.ts";
import { followIntoChildren } from "./children.ts";
import { FileLink, refuse, say } from "./file-link.ts";
import type { CreateTransport, ExtensionApi, Pi } from "./pi-types.ts";

export { isPi } from "../find/find-pi.ts";

const UNEXPECTED_ADAPTER =
  "this turn is seeded for built-in MCP, but Pi has loaded pi-mcp-adapter, which would offer the servers of the " +
  "agent directory's mcp.json with no tool policy. Name the adapter with --adapter, or do not load it.";

/** Sets Pi up for the turn whose seed file is named in the environment. */
export async function install(api: ExtensionApi, pi: Pi, load: Load): Promise<void> {
  const link = FileLink.open(process.env[SEED_VARIABLE] ?? "");
  try {
    await setUp(api, pi, link, load);
  } catch (error) {
    // Pi might go on without us, and so without the policy.
    if (link && !needsGuard(link.seed)) throw error;
    refuse(`The tool policy cannot be held, since this Pi could not be set up: ${(error as Error).message}`);
  }
}

async function setUp(api: ExtensionApi, pi: Pi, link: FileLink | undefined, load: Load): Promise<void> {
  const isSupported = isAtLeast(pi.VERSION, LEAST_PI);
  if (link) followIntoChildren(link.seed);
  if (link?.seed.adapter) {
    if (valuesOf(process.argv, "--mcp-config").length > 1)
      refuse(
        "Pi reads only one --mcp-config, and the turn has its own. Give yours to the turn, as its mcpConfig option.",
      );
    return setUpAdapter(api, pi, link, load);
  }
  const lack = `The seed file in ${SEED_VARIABLE} is missing or not to be trusted`;
  if (!link) refuseAdapter(api, `${lack}, so the tool policy cannot be held for pi-mcp-adapter.`);
  else if (needsGuard(link.seed) || existsSync(join(pi.getAgentDir(), "mcp.json")))
    refuseAdapter(api, UNEXPECTED_ADAPTER);
  const end = process.argv.indexOf("--");
  if (process.argv.slice(0, end < 0 ? undefined : end).includes("--no-mcp")) return;

  if (!link) {
    // With no seed there are no servers: the user's own `mcp.json` does not have this turn's policy.
    if (isSupported && !pi.createMcpExtension) refuse(`${lack}, and this Pi's own MCP servers cannot be switched off.`);
    say(`${lack}, so this turn has no MCP servers.`);
    return pi.createMcpExtension?.({ loadConfig: () => ({ servers: [], errors: [] }) })(api);
  }
  const isReachable = isSupported && pi.createMcpExtension;
  const runtime = isReachable ? await runtimeOf<CreateTransport>(pi.getPackageDir()).catch(() => undefined) : undefined;
  const create = runtime?.createDefaultTransport;
  if (create) await runBuiltinMcp(api, pi, link, create);
  else runUnseeded(api, pi, link);
}

/** For a Pi whose MCP support cannot be reached from an extension: an old one, a standalone one, or one that has moved it. */
function runUnseeded(api: ExtensionApi, { VERSION }: Pi, link: TurnLink): void {
  const servers = link.seed.servers.filter(({ status }) => status !== "switched_off");
  const kind = isAtLeast(VERSION, LEAST_PI)
    ? `a standalone ${VERSION}, or one that has moved its MCP support`
    : VERSION;
  const need = `Pi ${LEAST_PI} or later, installed from npm; this is ${kind}`;
  const whose = servers.find(isRestricted)?.name ?? (link.seed.isLocked ? "the lock" : "the file");
  if (needsGuard(link.seed)) refuse(`The tool policy of ${whose} cannot be held. It needs ${need}.`);
  say(`This turn is not seeded. That needs ${need}.`);
  // This Pi may have no MCP support of its own, or refuse the entry.
  for (const { name, config } of servers) attempt(() => api.registerMcpServer(name, expanded(config, link.env)));
}

/** Ends Pi before its first prompt, since nothing can tell a loaded adapter to leave the user's file alone. */
function refuseAdapter(api: ExtensionApi, message: string): void {
  api.on("session_start", () => {
    if (commandAmong(api.getCommands())) refuse(message);
  });
}
