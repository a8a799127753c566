import { fileURLToPath } from "node:url";
import { isObject, type JsonObject } from "../../service/core/json.ts";
import { policyOf } from "../../service/core/policy.ts";
import type { ConfiguredServer } from "../config/read-server.ts";
import { writePrivate } from "../runner/private-files.ts";
import { SEED_VARIABLE, type SeedFile } from "./extension/seed-file.ts";
import { fits, isPlainName } from "./globs.ts";
import type { Seed, Seeder } from "./seeder.ts";

interface BuiltinTurn {
  seedFile: string;
  /** The top level of the user's file, less its servers. */
  rest: JsonObject;
  unattended: boolean;
  preconnect: boolean;
}

/** Seeds Pi's built-in MCP, through our extension. */
export function builtinSeeder({ seedFile, rest, unattended, preconnect }: BuiltinTurn): Seeder {
  const serverOf = ({ server, entry, listing }: Seed): SeedFile["servers"][number] => ({
    name: server.name,
    config: {
      ...entry,
      // The adapter's words for signing in mean nothing here, and any `auth` would switch OAuth off.
      auth: isObject(entry.auth) ? entry.auth : undefined,
      oauth: isObject(entry.oauth) ? entry.oauth : undefined,
      ...exposuresOf(server, unattended),
      ...(listing?.protocolVersion === "2026-07-28" && { protocol: "2026-07-28" }),
    },
    askTools: unattended ? [] : (server.plan.askTools ?? []),
    listing: listing && { ...listing, resources: [], prompts: [], warnings: [] },
  });

  return {
    capabilities: { roots: {} },
    // As TypeScript, so that Pi hands the extension its own loaded modules, which starts a second sooner.
    // The path goes by way of the parent so that it also holds from the bundled command.
    args: ["-e", fileURLToPath(new URL("../pi/extension/entry.ts", import.meta.url))],
    env: { [SEED_VARIABLE]: seedFile },
    refuses({ name, reach }) {
      if (!/^[\w-]+$/.test(name)) return "Pi's built-in MCP takes only letters, digits, _ and - in a server's name.";
      return reach && reach.type !== "sse" ? undefined : "Pi's built-in MCP speaks only Streamable HTTP and stdio.";
    },
    async write(seeds) {
      const servers = seeds.filter(({ report }) => report.status !== "switched_off").map(serverOf);
      const file: SeedFile = { version: 1, preconnect, autoEnableCodemode: rest.autoEnableCodemode !== false, servers };
      writePrivate(seedFile, JSON.stringify(file));
    },
    drifted: () => [],
  };
}

/** The tool policy as Pi's `toolExposure`, where an exact name beats any pattern. It holds after Pi lists again. */
function exposuresOf({ plan, rest }: ConfiguredServer, unattended: boolean): JsonObject {
  const { allowed, denied, unanswerable } = policyOf(plan, unattended);
  const current = (exposure: unknown): unknown => (exposure === "codemode-deferred" ? "codemode" : exposure);
  const exposure = current(rest.exposure ?? "codemode");
  const theirs = Object.entries(isObject(rest.toolExposure) ? rest.toolExposure : {}).map(
    ([tool, given]) => [tool, current(given)] as const,
  );
  const hidden = [...denied, ...unanswerable].map((tool) => [tool, "hidden"] as const);
  if (!allowed) return { exposure, toolExposure: Object.fromEntries([...theirs, ...hidden]) };

  const exposureOf = (tool: string): unknown =>
    (theirs.find(([name]) => name === tool) ?? theirs.find(([pattern]) => fits(tool, pattern, "*")))?.[1] ?? exposure;
  const shown = allowed.filter(isPlainName).map((tool) => [tool, exposureOf(tool)] as const);
  return { exposure: "hidden", toolExposure: Object.fromEntries([...shown, ...hidden]) };
}
