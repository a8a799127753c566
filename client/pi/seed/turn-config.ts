import type { JsonObject } from "../../../core/text/json.ts";
import type { ConfiguredServer } from "../../config/read-server.ts";
import { joined, literal, type Value } from "../../config/variables.ts";
import { spelledForAdapter } from "../adapter/internals.ts";

/**
 * A server's entry for the turn's own configuration, in one spelling. A variable stays a placeholder and what the user
 * wrote out stays written out, so that no secret moves between the environment and a file.
 */
export function entryOf(
  { reach, rest }: ConfiguredServer,
  reader: "adapter" | "builtin",
  variables?: JsonObject,
): JsonObject {
  const { literalEnv: _, ...kept } = rest;
  const plain = ({ template }: Value): string => (reader === "adapter" ? spelledForAdapter(template) : template);
  // In these a leading `!` makes a command.
  const secret = (value: Value): string =>
    value.command === undefined ? plain(value).replace(/^!/, reader === "adapter" ? "!!" : "$!") : `!${value.command}`;
  const secrets = (values: Record<string, Value>): Record<string, string> =>
    Object.fromEntries(Object.entries(values).map(([name, value]) => [name, secret(value)]));

  if (!reach) return kept;
  if (reach.type === "stdio") {
    const { command, args, env, cwd } = reach;
    return { ...kept, command, args: args.map(plain), env: { ...secrets(env), ...variables }, cwd: cwd && plain(cwd) };
  }
  const { type, url, headers, bearerToken } = reach;
  const entry = { ...kept, url: plain(url), headers: secrets(headers) };
  if (reader === "adapter") {
    // The adapter sends a token only when told that this is the way to sign in.
    const bearer = bearerToken && { auth: "bearer", bearerToken: secret(bearerToken) };
    return { ...entry, ...bearer, httpTransport: type === "sse" ? "sse" : undefined };
  }
  if (!bearerToken) return entry;
  const others = Object.entries(headers).filter(([name]) => name.toLowerCase() !== "authorization");
  const command = bearerToken.command && `echo "Bearer $(${bearerToken.command})"`;
  const authorization = { ...joined([literal("Bearer "), bearerToken]), command };
  return { ...entry, headers: secrets({ ...Object.fromEntries(others), Authorization: authorization }) };
}
