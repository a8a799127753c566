import { existsSync, realpathSync } from "node:fs";
import { basename, delimiter, dirname, join } from "node:path";
import { readJson } from "./find-adapter.ts";

/** Whether a command line starts Pi itself, and not something that may put it in a sandbox. */
export function isPi(command: string, args: string[]): boolean {
  const program = basename(command).replace(/\.(exe|cmd)$/i, "");
  if (program === "pi") return true;
  const script = args.find((arg) => !arg.startsWith("-"));
  return /^node(js)?$/.test(program) && script !== undefined && piPackageOf(script) !== undefined;
}

/** The version of the Pi that a command line starts, where that leads to its npm package. */
export function versionOfPi(command: string, args: string[], path = ""): string | undefined {
  const places = basename(command) === command ? path.split(delimiter).map((each) => join(each, command)) : [command];
  const file = basename(command) === "pi" ? places.find(existsSync) : args.find((arg) => !arg.startsWith("-"));
  const folder = file && piPackageOf(file);
  return folder ? String(readJson(join(folder, "package.json"))?.version) : undefined;
}

/** The folder of the Pi package that a file belongs to. */
function piPackageOf(file: string): string | undefined {
  if (!existsSync(file)) return undefined;
  for (let folder = dirname(realpathSync(file)); folder !== dirname(folder); folder = dirname(folder)) {
    const name = readJson(join(folder, "package.json"))?.name;
    if (typeof name === "string") return name.endsWith("/pi-coding-agent") ? folder : undefined;
  }
  return undefined;
}

/** By major and minor number. */
export function isAtLeast(version: string | undefined, least: string): boolean {
  const rank = (text = ""): number => {
    const [major = 0, minor = 0] = text.split(".").map((part) => Number.parseInt(part, 10));
    return major * 10_000 + minor;
  };
  return rank(version) >= rank(least);
}

/** What a command line gives for a flag, up to its `--`. */
export function valuesOf(args: string[], ...names: string[]): string[] {
  const flags = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  return flags.flatMap((arg, i) => {
    const [name = "", value] = arg.split(/=(.*)/s);
    return names.includes(name) ? (value ?? flags[i + 1] ?? []) : [];
  });
}

/** Whether Pi is to manage its packages or settings, and runs no model. */
export function isSubcommand([first = ""]: string[]): boolean {
  return /^(install|uninstall|remove|update|list|config|mcp|auth)$/.test(first);
}

/** Our extension goes ahead of the command's first `-e`, which may load the adapter. The rest goes before its `--`. */
export function withArguments(args: string[], ours: string[]): string[] {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const at = args.findIndex((arg, i) => i < end && (arg === "-e" || arg === "--extension"));
  return args.toSpliced(at < 0 ? end : at, 0, ...ours);
}
