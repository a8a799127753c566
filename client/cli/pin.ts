import { existsSync } from "node:fs";
import { failureOf } from "../../core/api/failure.ts";
import { LIMITS } from "../../core/api/limits.ts";
import { cleanListing } from "../../core/listing/clean-listing.ts";
import { compareTools } from "../../core/listing/compare-tools.ts";
import { placesOf } from "../../core/listing/places.ts";
import { policyOf } from "../../core/listing/policy.ts";
import { redactor } from "../../core/listing/secrets.ts";
import { rounded } from "../../core/text/long-numbers.ts";
import { visible } from "../../core/text/visible.ts";
import { type Lock, type LockedServer, lockText, readLock } from "../config/lock-file.ts";
import { replaceFile } from "../files/private-files.ts";
import { readHost } from "../hosts/host-turn.ts";
import { ADAPTER_DIALECT, capabilitiesOf as capabilitiesOfAdapter } from "../pi/adapter/internals.ts";
import { setByPi } from "../pi/builtin/internals.ts";
import { findPi } from "../pi/find/find-adapter.ts";
import { choosePi } from "../pi/seed/choose-seeder.ts";
import { type Surroundings, surroundingsOf } from "../turn/opening.ts";
import { list } from "../turn/reach/reach.ts";
import { secretsFor, type Target, targetsOf } from "../turn/reach/targets.ts";
import { switchedOff } from "../turn/report.ts";
import type { Agent } from "../turn/turn.ts";
import { AGENT_OPTIONS, type AgentFlags, agentCommandOf, hostOf } from "./agent-command.ts";
import { capabilitiesOf, parse, readConfigFile, readLockFile, splitAtDashes, wholeNumber } from "./arguments.ts";
import { describeChange } from "./describe-change.ts";
import { configForPi, piOptionsOf } from "./pi-flags.ts";
import { untilSignalled } from "./signals.ts";
import { complain } from "./terminal.ts";
import { inFile, lockOf, withConfig } from "./turn-command.ts";

const OPTIONS = {
  config: { type: "string" },
  lock: { type: "string" },
  server: { type: "string" },
  ...AGENT_OPTIONS,
  check: { type: "boolean" },
  "deadline-ms": { type: "string" },
} as const;

/** Some servers list a tool only to a client that can serve it, and a lock that is made for no agent is for any. */
const CAPABILITIES = { roots: {}, sampling: {}, elicitation: {} };

type Client = Pick<Agent, "clientCapabilities" | "commandCapabilities" | "roots">;

/** Lists the servers itself, and writes or checks their lock. It needs no session and no service. */
export async function pinCommand(args: string[]): Promise<number> {
  const [own, [, ...command]] = splitAtDashes(args);
  const { values } = parse(own, OPTIONS);
  const [configFile, file] = [values.config, lockOf(values)];
  const deadlineMs = wholeNumber(values["deadline-ms"], "--deadline-ms") ?? LIMITS.deadlineMs;
  const named = (error: unknown): never => {
    throw inFile(error, configFile, file);
  };
  const config = configFile === undefined ? undefined : readConfigFile(configFile);
  const before: Lock = values.check || existsSync(file) ? await readLock(readLockFile(file)).catch(named) : new Map();
  const { surroundings: all, ...agent } = await listerFor(values, command, { config, deadlineMs }).catch(named);
  const declared = capabilitiesOf(values.capabilities);
  const client = declared ? { ...agent, clientCapabilities: declared, commandCapabilities: undefined } : agent;
  const isChosen = (name: string): boolean => values.server === undefined || name === values.server;
  const servers = all.config.servers.filter(({ name }) => isChosen(name));
  if (values.server !== undefined && servers.length === 0)
    throw new Error(`${configFile ?? "The agent"} has no server "${values.server}".`);

  const surroundings = { ...all, config: { ...all.config, servers } };
  const isNeeded = (name: string): boolean => name === values.server || before.has(name);
  const listed = await untilSignalled((signal) => listAll(surroundings, client, isNeeded, signal));
  if (!listed) return 1;
  // A server that is disabled keeps what it had, unless it has left the configuration.
  const kept = [...before].filter(([name]) => !isChosen(name) || servers.some((server) => server.name === name));
  const after: Lock = new Map([...kept, ...listed]);
  const differences = differencesOf(before, after);
  for (const line of differences) console.log(line);
  if (values.check) {
    console.log(visible(differences.length > 0 ? `The servers differ from ${file}.` : `The servers match ${file}.`));
    return differences.length > 0 ? 1 : 0;
  }
  const text = lockText(after);
  await readLock(text).catch((error: Error) => {
    throw new Error(
      `${file} was not written, since no turn could read it (${error.message}). Pin fewer servers or tools.`,
    );
  });
  replaceFile(file, text);
  const tools = [...listed.values()].flatMap((server) => server.tools).length;
  console.log(
    visible(
      `Pinned ${tools} tool${tools === 1 ? "" : "s"} of ${[...listed.keys()].join(", ") || "no server"} in ${file}.`,
    ),
  );
  return 0;
}

/** The configuration as the agent reads it, and what that agent tells its servers. */
async function listerFor(
  values: AgentFlags,
  command: string[],
  given: { config: Buffer | undefined; deadlineMs: number },
): Promise<Client & { surroundings: Surroundings }> {
  const line = agentCommandOf(values, command);
  if (line.kind === "any" || (values.as === undefined && command.length === 0))
    return { surroundings: await surroundingsOf(withConfig(given)), clientCapabilities: CAPABILITIES };
  if (line.kind !== "pi") {
    const { host, whyAllLeft } = await hostOf(line);
    const { surroundings, agent, left } = await readHost(host, line.flags, given, whyAllLeft);
    for (const { name, reason } of left)
      complain(`${name}: left out, since only ${host.name} can list it, because of ${reason}.`);
    return { surroundings, ...agent };
  }
  const implied = piOptionsOf(values, line.flags);
  if (values.as === "adapter" && !findPi(implied).adapterDir)
    return {
      surroundings: await surroundingsOf(withConfig(given), ADAPTER_DIALECT),
      clientCapabilities: capabilitiesOfAdapter({}, "print"),
    };
  const options = { ...given, ...implied, config: await configForPi(given.config, implied) };
  const { opening, chosen, places } = await choosePi(options, false);
  const variables = { PI_CODING_AGENT_DIR: places.agentDir };
  const context = { ...opening.context, added: { ...variables, ...setByPi({ ...opening.context.env, ...variables }) } };
  const { clientCapabilities, roots } = chosen.seeder;
  return { surroundings: { ...opening, context, config: chosen.config }, clientCapabilities, roots };
}

/** Returns undefined if a server fails, since a lock with a gap would withhold all that server's tools. */
async function listAll(
  surroundings: Surroundings,
  client: Client,
  isNeeded: (name: string) => boolean,
  signal: AbortSignal,
): Promise<Lock | undefined> {
  // Asked before the credentials are obtained, since a `!command` that fails also leaves its server to the agent.
  const mayLack = surroundings.config.servers.filter(({ name, agentOnly }) => agentOnly && !isNeeded(name));
  const targets = (await targetsOf(surroundings, signal)).filter(({ server }) => !server.disabled);
  const [listed, faults]: [Lock, string[]] = [new Map(), []];
  for (const server of surroundings.config.servers) {
    const off = switchedOff(server);
    if (off?.reason === "invalid") faults.push(`${server.name}: ${off.message}`);
    if (off || !server.agentOnly) continue;
    if (mayLack.includes(server))
      complain(`${server.name} is left out: only an agent can list it, because of ${server.agentOnly}.`);
    else faults.push(`${server.name}: it cannot be listed, because of ${server.agentOnly}.`);
  }
  if (surroundings.context.dialect.isAnyClients && surroundings.config.servers.some(({ invalid }) => invalid))
    faults.push("If the file is written for Pi, give --as builtin or --as adapter.");
  const found = await Promise.all(
    targets.map((target) => listOne(target, surroundings, client, signal).catch(failureOf)),
  );
  signal.throwIfAborted();
  for (const [i, { server }] of targets.entries()) {
    const result = found[i];
    if (result && "code" in result) faults.push(`${server.name}: ${result.code}: ${result.message}`);
    else if (result) listed.set(server.name, result);
  }
  for (const fault of faults) complain(fault);
  if (faults.length > 0) complain("Not every server could be listed, so nothing was written or checked.");
  return faults.length > 0 ? undefined : listed;
}

async function listOne(
  target: Target,
  { context, cacheDir, deadline }: Surroundings,
  client: Client,
  signal: AbortSignal,
): Promise<LockedServer> {
  const options = {
    ...client,
    clientCapabilities: (target.launch && client.commandCapabilities) ?? client.clientCapabilities,
    env: { ...context.env, ...context.added },
    showsStderr: false,
    cacheDir,
    timeoutMs: deadline.leftMs(),
    signal,
  };
  const { listing } = await list({ ...target, server: { ...target.server, lists: ["tools"] } }, options);
  const { instructions, tools } = cleanListing(rounded(listing), policyOf(target.server, false), !target.launch);
  // A lock is committed, so it has a gap where the server echoes a credential.
  return redactor(secretsFor(target))({ instructions, tools });
}

function differencesOf(before: Lock, after: Lock): string[] {
  return [...new Set([...before.keys(), ...after.keys()])].sort().flatMap((name) => {
    const [old, now] = [before.get(name), after.get(name)];
    const { added, removed, changed } = compareTools(old?.tools ?? [], now?.tools ?? []);
    const [oldText, newText] = [old, now].map((each) => ({ instructions: each?.instructions || undefined }));
    // Whoever accepts a lock has to be able to read all that is new in it.
    const places = [...changed, { name: undefined, before: oldText, after: newText }].flatMap((each) =>
      placesOf(each.name, each.before, each.after, Number.POSITIVE_INFINITY),
    );
    const lines = describeChange({ added, removed, places });
    const news = !old ? " (not in the lock)" : !now ? " (not in the configuration)" : "";
    return lines.length > 0 || news ? [visible(name + news), ...lines] : [];
  });
}
