import { policyOf } from "../../../core/listing/policy.ts";
import { isObject, type JsonObject } from "../../../core/text/json.ts";
import { fits, isPlainName } from "../../config/globs.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import { rootOf } from "../../turn/opening.ts";
import type { Seeder } from "../seeder.ts";
import { holdsPrompt } from "./internals.ts";

/** Seeds Pi's built-in MCP, through our extension. */
export function builtinSeeder(cwd: string, unattended: boolean): Seeder {
  return {
    clientCapabilities: { roots: {} },
    roots: [rootOf(cwd)],
    // Pi reads resources only when the model asks for them, and prompts never.
    listsOf: () => ["tools"],
    holdsPromptFor: (server) => holdsPrompt(exposuresOf(server, unattended)),
    refuses({ name, reach }, listing) {
      if (!/^[\w-]+$/.test(name)) return "Pi's built-in MCP takes only letters, digits, _ and - in a server's name.";
      const isSse = reach?.type === "sse" || listing?.transport === "sse";
      return reach && !isSse ? undefined : "Pi's built-in MCP speaks only Streamable HTTP and stdio.";
    },
    describe: (server, { entry, listing, socket }) => ({
      socket,
      config: {
        ...entry,
        // The adapter's words for signing in mean nothing here, and any `auth` would switch OAuth off.
        auth: isObject(entry.auth) ? entry.auth : undefined,
        oauth: isObject(entry.oauth) ? entry.oauth : undefined,
        ...exposuresOf(server, unattended),
      },
      listing: listing && { ...listing, resources: [], resourceTemplates: undefined, prompts: [], warnings: [] },
    }),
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
