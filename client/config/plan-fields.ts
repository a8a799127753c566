import { HEADER_NAME } from "../../core/api/headers.ts";
import { LIMITS } from "../../core/api/limits.ts";
import type { Server } from "../../core/api/requests.ts";
import { isObject, type JsonObject } from "../../core/text/json.ts";
import { isAtMostOneLetterOff, nearest } from "../../core/text/spelling.ts";
import type { Fields } from "./fields.ts";

type PlanFields = Omit<Server, "name" | "url" | "type" | "headers">;

/** What stands under a server's `toolStore`. */
export interface StoreFields {
  plan: PlanFields;
  volatileEnv: string[] | undefined;
  /** The command's folder is left out of its key. */
  volatileCwd?: boolean;
  inheritEnv: boolean | undefined;
}

/** A server's own fields, over the file's defaults. The defaults' `deniedTools` and `askTools` add to its own. */
export function readServerFields(entry: Fields, defaults: StoreFields): StoreFields {
  const own = readStoreFields(entry, ["disabled", "inheritEnv"]);
  const given = Object.entries(own.plan).filter(([, value]) => value !== undefined);
  const plan: PlanFields = { ...defaults.plan, ...Object.fromEntries(given) };
  for (const list of ["deniedTools", "askTools"] as const) {
    const [ours, theirs] = [own.plan[list], defaults.plan[list]];
    if (ours && theirs) plan[list] = [...theirs, ...ours];
  }
  // `service` is the default already, and as one it must not fail the file's commands.
  if (own.plan.listBy === undefined && plan.listBy === "service") plan.listBy = undefined;
  return {
    plan,
    volatileEnv: own.volatileEnv ?? defaults.volatileEnv,
    volatileCwd: own.volatileCwd ?? defaults.volatileCwd,
    inheritEnv: entry.flag("inheritEnv") ?? own.inheritEnv ?? defaults.inheritEnv,
  };
}

/** What the file's top-level `toolStore` gives every server. */
export function readDefaults(top: Fields): StoreFields {
  // OpenCode has a setting of this name.
  const defaults = readStoreFields(top, ["share"]);
  if (defaults.plan.connectUrl) throw top.error("toolStore.connectUrl", "belongs to one server");
  return defaults;
}

/**
 * An unknown or misplaced field is an error: a policy that is silently ignored would offer every tool.
 * `othersOwn` are the names that mean something beside `toolStore` too.
 */
function readStoreFields(holder: Fields, othersOwn: string[]): StoreFields {
  const fields = holder.object("toolStore");
  const plan: PlanFields = {
    allowedTools: fields.names("allowedTools"),
    deniedTools: fields.names("deniedTools"),
    askTools: fields.names("askTools"),
    volatileHeaders: fields.names("volatileHeaders"),
    connectUrl: fields.text("connectUrl"),
    listBy: fields.choice("listBy", ["service", "runner"]),
    disabled: fields.flag("disabled"),
    refresh: fields.flag("refresh"),
    share: fields.choice("share", ["never", "auto", "scope"]),
    optimistic: fields.flag("optimistic"),
    minTtlMs: fields.whole("minTtlMs", Number.MAX_SAFE_INTEGER),
    staleWhileRevalidateMs: fields.whole("staleWhileRevalidateMs", LIMITS.staleWindowMs),
    staleIfErrorMs: fields.whole("staleIfErrorMs", LIMITS.staleWindowMs),
  };
  if (plan.volatileHeaders?.some((name) => !HEADER_NAME.test(name)))
    throw fields.error("volatileHeaders", "must be header names");
  const known = [...Object.keys(plan), "volatileEnv", "volatileCwd", "inheritEnv"];
  const unknown = fields.keys.find((key) => !known.includes(key));
  if (unknown !== undefined)
    throw fields.error(unknown, `is not a known field. The nearest is "${nearest(unknown, known)}"`);
  for (const key of holder.keys.filter((each) => each !== "toolStore" && !othersOwn.includes(each))) {
    const letters = key.toLowerCase().replace(/[-_ ]/g, "");
    if (isAtMostOneLetterOff(letters, "toolstore")) throw holder.error(key, 'must be spelt "toolStore"');
    const ours = known.find((name) => name.toLowerCase() === letters);
    if (ours) throw holder.error(key, `belongs under "toolStore", as "${ours}"`);
  }
  return {
    plan,
    volatileEnv: fields.names("volatileEnv"),
    volatileCwd: fields.flag("volatileCwd"),
    inheritEnv: fields.flag("inheritEnv"),
  };
}

/** The `toolStore` of several files as one. A later file may tune what an earlier one says, and never loosens its policy. */
export function strictestOf(all: unknown[]): unknown {
  const given = all.filter((each) => each !== undefined);
  // A value that is not an object is left for the reader to name.
  if (given.length < 2 || !given.every(isObject)) return given.find((each) => !isObject(each)) ?? given[0];
  const merged: JsonObject = Object.assign({}, ...given);
  for (const key of ["allowedTools", "deniedTools", "askTools"]) {
    const lists = given.flatMap((each) => (each[key] === undefined ? [] : [each[key]]));
    if (lists.length === 0 || !lists.every(Array.isArray)) merged[key] = lists.find((list) => !Array.isArray(list));
    else
      merged[key] = lists.flat().filter((tool) => key !== "allowedTools" || lists.every((list) => list.includes(tool)));
  }
  return merged;
}

/** Whether an entry or a file has anything of ours that takes a tool or a server away, or that may be meant to. */
export function hasPolicyField(holder: JsonObject): boolean {
  return (
    /tools|disabled/i.test(JSON.stringify(holder.toolStore ?? "")) ||
    ["allowedTools", "deniedTools", "askTools"].some((key) => key in holder)
  );
}
