// `npm run bench -- [NAME]... [--catalogues FOLDER] [--trace FILE] [--only TEXT] [--beside CLONE]
// [--rounds N] [--seconds N] [--minutes N]`
import { cpus } from "node:os";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import installAgents, { isOffline, offline } from "../agents/install.ts";
import { endAll } from "../support/cleanup.ts";
import { agents, calls, firstResult } from "./agents.ts";
import { catalogue } from "./catalogue.ts";
import { conversations } from "./conversations.ts";
import { fairness } from "./fairness.ts";
import { hosts } from "./hosts.ts";
import { latency } from "./latency.ts";
import { flood, freeze, stampede } from "./overload.ts";
import { personal, pi } from "./pi.ts";
import { newTokens, requests, requestsInConversations } from "./requests.ts";
import { run } from "./runner.ts";
import { memory, sessions } from "./sessions.ts";
import { growth, intake } from "./size.ts";
import { soak } from "./soak.ts";
import { large, warm } from "./throughput.ts";
import { watching } from "./watching.ts";

const USUAL = {
  warm,
  large,
  latency,
  sessions,
  memory,
  growth,
  intake,
  flood,
  freeze,
  stampede,
  fairness,
  watching,
  run,
  pi,
  personal,
  conversations,
  agents,
  "first-result": firstResult,
  calls,
  requests,
  "new-tokens": newTokens,
  "requests-in-conversations": requestsInConversations,
};
const ALL = { ...USUAL, soak, hosts };

const number = (fallback) => ({ type: "string", default: String(fallback) });
const { values, positionals } = parseArgs({
  options: {
    catalogues: { type: "string" },
    trace: { type: "string" },
    only: { type: "string" },
    beside: { type: "string" },
    rounds: number(7),
    seconds: number(3),
    minutes: number(10),
  },
  allowPositionals: true,
});
const unknown = positionals.find((name) => !Object.hasOwn(ALL, name));
if (unknown) {
  console.error(`"${unknown}" is not a benchmark. These are: ${Object.keys(ALL).join(", ")}.`);
  process.exit(2);
}

// Real Claude Code and Codex run only where there is no network but loopback.
if (positionals.includes("hosts") && !isOffline()) {
  installAgents();
  offline([process.execPath, ...process.execArgv, ...process.argv.slice(1)]);
}

const [rounds, seconds, minutes] = [values.rounds, values.seconds, values.minutes].map(Number);
const options = {
  lists: catalogue(values.catalogues),
  rounds,
  seconds,
  minutes,
  trace: values.trace,
  only: values.only,
  /** A built clone of another version, which is then measured in the same rounds. */
  beside: values.beside && resolve(values.beside),
};
console.log(`Node ${process.versions.node} on ${cpus().length} cores of ${cpus()[0].model}. Medians, with quartiles.`);
for (const name of positionals.length > 0 ? positionals : Object.keys(USUAL)) {
  console.log(`\n${name}`);
  await ALL[name](options).finally(endAll);
}
