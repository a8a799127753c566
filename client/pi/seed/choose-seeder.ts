import { join } from "node:path";
import { isAtLeast } from "../../command-line.ts";
import { type Config, hasPolicy } from "../../config/read-config.ts";
import { type Surroundings, surroundingsOf } from "../../turn/opening.ts";
import * as adapter from "../adapter/internals.ts";
import { adapterSeeder } from "../adapter/seeder.ts";
import * as builtin from "../builtin/internals.ts";
import { builtinSeeder } from "../builtin/seeder.ts";
import { findPi, hasBuiltinMcp, type PiPlaces, readJson } from "../find/find-adapter.ts";
import { withAdapterFiles, withBuiltinFiles } from "../find/other-files.ts";
import { TurnFiles } from "./agent-dir.ts";
import type { PrepareOptions } from "./options.ts";
import type { Chosen } from "./pi-turn.ts";
import { SIGNED_IN } from "./report.ts";

/** `pin` has no session. */
export type PiOptions = Omit<PrepareOptions, "store" | "sessionId">;

/** Reads the configuration as the Pi that will run does, and picks the way to seed that Pi. It writes nothing. */
export async function choosePi<Options extends PiOptions>(
  options: Options,
  isBeside: boolean,
): Promise<{ opening: Surroundings & { options: Options }; chosen: Chosen; places: PiPlaces; files: TurnFiles }> {
  const { places, adapterDir } = findPi(options);
  const opening = {
    ...(await surroundingsOf(options, adapterDir ? adapter.ADAPTER_DIALECT : builtin.BUILTIN_DIALECT)),
    options,
  };
  const files = new TurnFiles(places.agentDir);
  const chosen = adapterDir
    ? await chooseAdapter(opening, adapterDir, places, files, isBeside)
    : await chooseBuiltin(opening, places);
  // Asked without a token that Pi has saved, a server may list other tools.
  for (const server of chosen.config.servers) {
    const { name, reach } = server;
    if (!reach || reach.type === "stdio" || reach.bearerToken) continue;
    const isSignedIn = adapterDir
      ? adapter.hasSavedSignIn(server, reach, places.agentDir, opening.context.env)
      : builtin.hasSavedSignIn(name, reach, places.agentDir);
    if (isSignedIn) server.agentOnly ??= SIGNED_IN;
  }
  return { opening, chosen, places, files };
}

async function chooseBuiltin(
  { config, options }: Surroundings & { options: PiOptions },
  places: PiPlaces,
): Promise<Chosen> {
  const seeder = builtinSeeder(places.cwd, options.unattended ?? false);
  if (!options.noMcp && (options.builtin || hasBuiltinMcp(places)))
    return { seeder, ...(await withBuiltinFiles(config, places)) };
  const bypass = { status: "switched_off", reason: "mcp_off", message: "Pi's MCP support is switched off." } as const;
  return { seeder, bypass, config };
}

async function chooseAdapter(
  { config, context, lock, options }: Surroundings & { options: PiOptions },
  adapterDir: string,
  places: PiPlaces,
  files: TurnFiles,
  isBeside: boolean,
): Promise<Chosen> {
  const { unattended = false, piMode = "print", mcpConfig } = options;
  const version = String(readJson(join(adapterDir, "package.json"))?.version);
  const isTooOld = !isAtLeast(version, adapter.LEAST_ADAPTER);
  if (isTooOld) refusePolicy(config, lock !== undefined, version);
  // An older adapter merges the other files by itself.
  const merged = isTooOld ? { config } : await withAdapterFiles(config, { ...places, adapterDir, mcpConfig }, context);
  const seeder = adapterSeeder({ adapterDir, files, rest: merged.config.rest, unattended, piMode, isBeside, isTooOld });
  const message = `pi-mcp-adapter ${version} cannot be seeded. That takes ${adapter.LEAST_ADAPTER} or later.`;
  return { seeder, ...merged, bypass: isTooOld ? { status: "left_to_pi", reason: "unsupported", message } : undefined };
}

function refusePolicy({ servers, defaults }: Config, isLocked: boolean, version: string): void {
  const restricted = servers.find((server) => !server.plan.disabled && hasPolicy(server));
  const common = isLocked ? "The lock" : hasPolicy(defaults) && "The top-level tool policy";
  const whose = restricted ? `The tool policy of ${restricted.name}` : common;
  if (whose)
    throw new Error(
      `${whose} cannot be held with pi-mcp-adapter ${version}. It needs ${adapter.LEAST_ADAPTER} or later.`,
    );
}
