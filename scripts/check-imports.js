// Fails on an import that runs against the layers, and on a core that is not pure. Biome checks for cycles.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const BASE = ["service/core", "service/timing"];
const TURN_BASE = [...BASE, "client/*", "client/config", "client/files"];
const PI_BASE = [...TURN_BASE, "client/turn", "client/pi/find", "client/pi/protocol.ts", "client/pi/seeder.ts"];
const MAY_IMPORT = {
  "service/core": [],
  "service/timing": ["service/core"],
  "service/preflight": BASE,
  "service/store": BASE,
  "service/planning": [...BASE, "service/preflight", "service/store"],
  "service/telemetry": [...BASE, "service/store", "service/planning"],
  "service/http": [...BASE, "service/preflight", "service/store", "service/planning"],
  "client/cli/serve.ts": ["client", "service/main.ts"],
  "client/cli": [...BASE, "client"],
  "client/pi/find": [...BASE, "client/config"],
  "client/pi/adapter": PI_BASE,
  "client/pi/builtin": PI_BASE,
  "client/pi/extension": [...PI_BASE, "client/pi/adapter/internals.ts", "client/pi/builtin/internals.ts"],
  "client/pi/seed": [...PI_BASE, "client/pi/adapter", "client/pi/builtin", "client/agent"],
  "client/pi": [...TURN_BASE, "client/turn"],
  "client/hosts": [...TURN_BASE, "client/turn", "client/agent"],
  "client/agent": [...TURN_BASE, "client/turn", "service/preflight"],
  "client/turn": [...TURN_BASE, "service/preflight"],
  "client/files": [],
  "client/config": ["service/core", "client/check-options.ts"],
  "client/*": ["service/core"],
  dashboard: ["service/core"],
  "service/*": ["service"],
};
const IMPURE = /\b(setTimeout|setInterval|setImmediate|Date\.now|performance\.now|Math\.random|process\.env)\b/;
const PACKAGE_HOMES = {
  hono: "service/http",
  "@hono": "service/http",
  ioredis: "service/store/redis",
  "@opentelemetry": "service/telemetry",
};

/** `folder/*` is the files directly in a folder. */
function isIn(file, place) {
  return place.endsWith("/*") ? dirname(file) === dirname(place) : file === place || file.startsWith(`${place}/`);
}

function isAllowed(file, specifier) {
  if (!specifier.startsWith(".")) {
    const home = PACKAGE_HOMES[specifier.split("/")[0]];
    return isIn(file, "service/core")
      ? /^(zod$|diff$|node:crypto$|@exodus\/bytes\/)/.test(specifier)
      : !home || isIn(file, home);
  }
  const layer = Object.keys(MAY_IMPORT).find((place) => isIn(file, place));
  return (
    layer !== undefined && [layer, ...MAY_IMPORT[layer]].some((place) => isIn(join(dirname(file), specifier), place))
  );
}

const files = ["service", "client", "dashboard"].flatMap((root) =>
  readdirSync(root, { recursive: true }).map((name) => join(root, name)),
);
const sources = files.filter((file) => file.endsWith(".ts"));
const faults = sources.flatMap((file) =>
  [...readFileSync(file, "utf8").matchAll(/(?:^(?:import|export|\})[^"\n]*from |^import |\bimport\()"([^"]+)"/gm)]
    .filter(([, specifier]) => !isAllowed(file, specifier))
    .map(([, specifier]) => `${file} must not import ${specifier}`),
);
for (const file of sources.filter((each) => isIn(each, "service/core"))) {
  const [impure] = IMPURE.exec(readFileSync(file, "utf8")) ?? [];
  if (impure) faults.push(`${file} must not use ${impure}`);
}
console.log(faults.join("\n") || `Imports run one way in ${sources.length} files.`);
process.exitCode = faults.length > 0 ? 1 : 0;
