// Fails on an import that runs against the layers, and on rules that are not pure. Biome checks for cycles.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** No I/O, clock or timer. */
const PURE = ["core/text", "core/api", "core/listing", "service/rules"];
const BASE = ["core/text", "core/api", "core/listing", "core/time"];
const RULES = [...BASE, "service/rules"];
const PLAN = [...RULES, "core/mcp", "service/store", "service/capacity", "service/insight", "service/plan"];
const TURN_BASE = [...BASE, "client/*", "client/config", "client/files"];
const PI_BASE = [...TURN_BASE, "client/turn", "client/pi/find", "client/pi/protocol.ts", "client/pi/seeder.ts"];
const MAY_IMPORT = {
  "core/text": ["core/api/limits.ts"],
  "core/api": ["core/text"],
  "core/listing": ["core/text", "core/api"],
  "core/time": ["core/api"],
  "core/mcp": BASE,
  "service/rules": BASE,
  "service/store": RULES,
  "service/capacity": RULES,
  "service/insight": [...RULES, "service/store"],
  "service/plan": PLAN,
  "service/telemetry": PLAN,
  "service/http": PLAN,
  "service/dashboard": ["core/text", "core/api"],
  "client/cli/serve.ts": ["client", "service/main.ts"],
  "client/cli": [...BASE, "client"],
  "client/pi/find": [...BASE, "client/config", "client/files"],
  "client/pi/adapter": PI_BASE,
  "client/pi/builtin": PI_BASE,
  "client/pi/extension": [...PI_BASE, "client/pi/adapter/internals.ts", "client/pi/builtin/internals.ts"],
  "client/pi/seed": [...PI_BASE, "client/pi/adapter", "client/pi/builtin", "client/agent"],
  "client/pi": [...TURN_BASE, "client/turn"],
  "client/hosts": [...TURN_BASE, "client/turn", "client/agent"],
  "client/agent": [...TURN_BASE, "client/turn", "core/mcp"],
  "client/turn": [...TURN_BASE, "core/mcp"],
  "client/files": ["core/text"],
  "client/config": BASE,
  "client/*": BASE,
  "service/*": ["core", "service"],
};
const IMPURE = /\b(setTimeout|setInterval|setImmediate|Date\.now|performance\.now|Math\.random|process\.env)\b/;
const PURE_PACKAGES = /^(zod$|diff$|fastest-levenshtein$|node:crypto$|@exodus\/bytes\/)/;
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

function isPure(file) {
  return PURE.some((place) => isIn(file, place));
}

function isAllowed(file, specifier) {
  if (!specifier.startsWith(".")) {
    const home = PACKAGE_HOMES[specifier.split("/")[0]];
    return isPure(file) ? PURE_PACKAGES.test(specifier) : !home || isIn(file, home);
  }
  const layer = Object.keys(MAY_IMPORT).find((place) => isIn(file, place));
  return (
    layer !== undefined && [layer, ...MAY_IMPORT[layer]].some((place) => isIn(join(dirname(file), specifier), place))
  );
}

const files = ["core", "service", "client"].flatMap((root) =>
  readdirSync(root, { recursive: true }).map((name) => join(root, name)),
);
const sources = files.filter((file) => file.endsWith(".ts"));
const faults = sources.flatMap((file) =>
  [...readFileSync(file, "utf8").matchAll(/(?:^(?:import|export|\})[^"\n]*from |^import |\bimport\()"([^"]+)"/gm)]
    .filter(([, specifier]) => !isAllowed(file, specifier))
    .map(([, specifier]) => `${file} must not import ${specifier}`),
);
for (const file of sources.filter(isPure)) {
  const [impure] = IMPURE.exec(readFileSync(file, "utf8")) ?? [];
  if (impure) faults.push(`${file} must not use ${impure}`);
}
console.log(faults.join("\n") || `Imports run one way in ${sources.length} files.`);
process.exitCode = faults.length > 0 ? 1 : 0;
