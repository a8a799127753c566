import { isObject, type JsonObject } from "../../service/core/json.ts";
import { secretsOf } from "../../service/core/secrets.ts";
import type { ConfiguredServer, Local, Remote } from "../config/read-server.ts";
import { joined, literal, type Value } from "../config/variables.ts";
import { SECRET_VARIABLE, secretArguments } from "../runner/launch.ts";

/** Kept from Pi, and so from the agent. */
export const STORE_KEY_VARIABLE = "TOOL_STORE_API_KEY";

/**
 * Writes servers for the turn's own configuration, in one spelling, with placeholders unexpanded. A value that the
 * user wrote out and that may be a secret goes into a variable, so that no file of ours holds it.
 */
export class TurnConfig {
  readonly variables: Record<string, string> = {};

  constructor(private readonly reader: "adapter" | "builtin") {}

  entryOf({ reach, rest }: ConfiguredServer): JsonObject {
    const entry = { ...rest, ...(reach?.type === "stdio" ? this.#local(reach) : reach && this.#remote(reach)) };
    const { oauth, literalEnv: _, ...kept } = entry as JsonObject;
    if (!isObject(oauth) || typeof oauth.clientSecret !== "string" || /^!|\$|\{env:/.test(oauth.clientSecret))
      return { ...kept, oauth };
    return { ...kept, oauth: { ...oauth, clientSecret: this.#hidden(oauth.clientSecret) } };
  }

  #remote({ type, url, headers, bearerToken }: Remote): JsonObject {
    const entry = { url: this.#written(url, secretsOf({ url: url.text })) };
    const written = (given: Record<string, Value>): Record<string, string> =>
      this.#all(given, (name, { text }) => secretsOf({ url: "", headers: { [name]: text } }));
    if (this.reader === "adapter") {
      // The adapter sends a token only when told that this is the way to sign in.
      const bearer = bearerToken && { auth: "bearer", bearerToken: this.#written(bearerToken, [bearerToken.text]) };
      return { ...entry, headers: written(headers), ...bearer, httpTransport: type === "sse" ? "sse" : undefined };
    }
    if (!bearerToken) return { ...entry, headers: written(headers) };
    const others = Object.entries(headers).filter(([name]) => name.toLowerCase() !== "authorization");
    const { command } = bearerToken;
    const authorization = command
      ? { text: "", command: `echo "Bearer $(${command})"` }
      : joined([literal("Bearer "), bearerToken]);
    return { ...entry, headers: written({ ...Object.fromEntries(others), Authorization: authorization }) };
  }

  #local({ command, args, env, cwd }: Local): JsonObject {
    const secrets = secretArguments(args.map(({ text }) => text));
    return {
      command,
      args: args.map((arg) => this.#written(arg, secrets)),
      env: this.#all(env, (name, { text }) => (SECRET_VARIABLE.test(name) ? [text] : secretArguments([text]))),
      cwd: cwd && this.#written(cwd, []),
    };
  }

  #all(values: Record<string, Value>, secrets: (name: string, value: Value) => string[]): Record<string, string> {
    return Object.fromEntries(
      Object.entries(values).map(([name, value]) => [name, this.#written(value, secrets(name, value))]),
    );
  }

  #written({ text, template, command }: Value, secrets: string[]): string {
    if (command !== undefined) return `!${command}`;
    if (text === "") return "";
    const hazards = [STORE_KEY_VARIABLE, ...secrets.filter(Boolean)];
    const isSafe =
      template !== undefined && !template.startsWith("!") && !hazards.some((hazard) => template.includes(hazard));
    return isSafe ? template : this.#hidden(text);
  }

  #hidden(text: string): string {
    const name = `TOOL_STORE_VALUE_${Object.keys(this.variables).length + 1}`;
    this.variables[name] = text;
    return `\${${name}}`;
  }
}
