import { followAdapter } from "./adapter.ts";
import { runBuiltinMcp } from "./builtin.ts";
import { FileLink } from "./file-link.ts";
import type { ExtensionApi, Pi } from "./pi-types.ts";
import { refuseAdapter } from "./refuse-adapter.ts";
import { SEED_VARIABLE } from "./seed-file.ts";

/** Sets Pi up for the turn whose seed file is named in the environment. */
export async function install(api: ExtensionApi, pi: Pi): Promise<void> {
  const link = FileLink.open(process.env[SEED_VARIABLE] ?? "");
  if (link?.seed.adapter) return followAdapter(api, link);
  refuseAdapter(api);
  if (link) return runBuiltinMcp(api, pi, link);
  // With no seed there are no servers: the user's own `mcp.json` does not have this turn's policy.
  const errors = [`mcp-tool-store: the seed file in ${SEED_VARIABLE} is missing or not to be trusted`];
  await pi.createMcpExtension({ loadConfig: () => ({ servers: [], errors }) })(api);
}
