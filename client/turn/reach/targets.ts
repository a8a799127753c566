import { TRACE_HEADERS } from "../../../core/api/headers.ts";
import type { Server } from "../../../core/api/requests.ts";
import { secretsOf } from "../../../core/listing/secrets.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import type { Context } from "../../config/variables.ts";
import type { Surroundings } from "../opening.ts";
import { type Credentials, commandsOf, credentialsOf, headersOf } from "./credentials.ts";
import { type Launch, launchOf } from "./launch.ts";

/** A server as it is planned, and as the runner would list it. */
export interface Target {
  server: Server;
  launch?: Launch;
  /** Present where a 401 may be mended with new headers. */
  credentials?: Credentials;
  /** The server's configuration asks for the 2026 era, so that is tried first. */
  prefersModern: boolean;
  /** One of the server's values is a `!command`, which may give an agent that runs it another credential than ours. */
  hasCommandValues?: boolean;
}

/** A listing that holds one of these is not kept. A credential that is renewed adds one. */
export function secretsFor({ server, launch, credentials }: Target): string[] {
  return launch?.secrets().map(({ text }) => text) ?? credentials?.secrets ?? secretsOf(server);
}

/** The servers that can be planned, once their credentials are there. */
export async function targetsOf(opening: Surroundings, signal: AbortSignal): Promise<Target[]> {
  const { config, context, options } = opening;
  const targets = config.servers.map(async (configured): Promise<Target | []> => {
    const credentials = await credentialsOf(configured, opening, signal);
    const target = !configured.invalid && targetOf(configured, context);
    if (!target) return [];
    const optimistic = (target.server.optimistic ?? options.optimistic) || undefined;
    const server = { ...target.server, optimistic, ...(credentials && { headers: credentials.first }) };
    return { ...target, server, credentials, hasCommandValues: commandsOf(configured).length > 0 };
  });
  return (await Promise.all(targets)).flat();
}

/** `undefined` for a server that only the agent can list. */
export function targetOf(configured: ConfiguredServer, context: Context): Target | undefined {
  const { name, reach, rest, agentOnly } = configured;
  const { volatileHeaders = [...TRACE_HEADERS] } = configured.plan;
  const plan = context.keysEverything
    ? { ...configured.plan, volatileHeaders, share: "never" as const }
    : configured.plan;
  if (agentOnly) return undefined;
  const prefersModern = [rest.protocolVersion, rest.protocol].includes("2026-07-28");
  if (!reach) return { server: { name, url: "stdio:disabled", disabled: true }, prefersModern };
  if (reach.type !== "stdio") {
    return {
      server: { ...plan, name, type: reach.type, url: reach.url.text, headers: headersOf(reach) },
      prefersModern,
    };
  }
  const launch = launchOf(configured, reach, context);
  return { server: { ...plan, name, type: "stdio", url: launch.url, listBy: "runner" }, launch, prefersModern };
}
