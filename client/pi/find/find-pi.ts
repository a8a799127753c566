import { existsSync, realpathSync } from "node:fs";
import { basename, delimiter, dirname, join } from "node:path";
import type { JsonObject } from "../../../core/text/json.ts";
import { readJson } from "./find-adapter.ts";

/** Whether a command line starts Pi itself, and not something that may put it in a sandbox. */
export function isPi(command: string, args: string[]): boolean {
  const program = basename(command).replace(/\.(exe|cmd)$/i, "");
  if (program === "pi") return true;
  const script = args.find((arg) => !arg.startsWith("-"));
  return (
    /^node(js)?$/.test(program) &&
    script !== undefined &&
    existsSync(script) &&
    String(packageOf(script).name).endsWith("/pi-coding-agent")
  );
}

/** The version of the program that a command line starts, if that is in `npmPackage` or in a file named for its version. */
export function versionOf(
  command: string,
  args: string[],
  path = "",
  npmPackage = "pi-coding-agent",
): string | undefined {
  const places = basename(command) === command ? path.split(delimiter).map((each) => join(each, command)) : [command];
  const file = /^node(js)?$/.test(basename(command))
    ? args.find((arg) => !arg.startsWith("-"))
    : places.find(existsSync);
  if (!file || !existsSync(file)) return undefined;
  const { name, version } = packageOf(file);
  return String(name).endsWith(`/${npmPackage}`)
    ? String(version)
    : /^\d+\.\d+\.\d+$/.exec(basename(realpathSync(file)))?.[0];
}

/** The manifest of the package that a file belongs to. */
function packageOf(file: string): JsonObject {
  for (let folder = dirname(realpathSync(file)); folder !== dirname(folder); folder = dirname(folder)) {
    const manifest = readJson(join(folder, "package.json"));
    if (typeof manifest?.name === "string") return manifest;
  }
  return {};
}

/** Whether Pi is to manage its packages or settings, and runs no model. */
export function isSubcommand(args: string[], command = "pi"): boolean {
  const script = /^node(js)?$/.test(basename(command)) ? args.findIndex((arg) => !arg.startsWith("-")) : -1;
  const first = args[script + 1] ?? "";
  return /^(install|uninstall|remove|update|list|config|mcp|auth)$/.test(first);
}

/** Our extension goes ahead of the command's first `-e`, which may load the adapter. The rest goes before its `--`. */
export function withArguments(args: string[], ours: string[]): string[] {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const at = args.findIndex((arg, i) => i < end && (arg === "-e" || arg === "--extension"));
  return args.toSpliced(at < 0 ? end : at, 0, ...ours);
}
