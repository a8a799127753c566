import { HEADER_NAME } from "../../service/core/headers.ts";
import { LIMITS } from "../../service/core/limits.ts";
import type { Server } from "../../service/core/schemas/requests.ts";
import type { Fields } from "./fields.ts";

type PlanFields = Omit<Server, "name" | "url" | "type" | "headers">;

/** What stands under a server's `toolStore`. */
export interface StoreFields {
  plan: PlanFields;
  volatileEnv: string[] | undefined;
  inheritEnv: boolean | undefined;
}

/** An unknown or misplaced field is an error: a policy that is silently ignored would offer every tool. */
export function readStoreFields(entry: Fields): StoreFields {
  for (const key of entry.keys) {
    if (key !== "toolStore" && /^tool[-_]?store$/i.test(key)) throw entry.error(key, 'must be spelt "toolStore"');
    if (/^(allowed|denied|ask)Tools$/.test(key)) throw entry.error(key, 'belongs under "toolStore"');
  }
  const fields = entry.object("toolStore");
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
    minTtlMs: fields.whole("minTtlMs", Number.MAX_SAFE_INTEGER),
    staleWhileRevalidateMs: fields.whole("staleWhileRevalidateMs", LIMITS.staleWindowMs),
    staleIfErrorMs: fields.whole("staleIfErrorMs", LIMITS.staleWindowMs),
  };
  if (plan.volatileHeaders?.some((name) => !HEADER_NAME.test(name)))
    throw fields.error("volatileHeaders", "must be header names");
  const known = [...Object.keys(plan), "volatileEnv", "inheritEnv"];
  const unknown = fields.keys.find((key) => !known.includes(key));
  if (unknown !== undefined) throw fields.error(unknown, `is not a known field. These are: ${known.join(", ")}`);
  return {
    plan,
    volatileEnv: fields.names("volatileEnv"),
    inheritEnv: entry.flag("inheritEnv") ?? fields.flag("inheritEnv"),
  };
}
