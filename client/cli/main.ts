#!/usr/bin/env node
import { subscribe } from "node:diagnostics_channel";
import { VERSION } from "../../core/api/version.ts";
import { ToolStoreHttpError, ToolStoreNetworkError } from "../errors.ts";
import { exitDespiteStderr } from "../files/stderr.ts";
import { UsageError } from "./arguments.ts";
import { complain, HOW_TO_START } from "./terminal.ts";

type Command = (args: string[]) => Promise<number>;

/** Each command is loaded only when it is run, so that a warm turn does not pay for the service. */
const COMMANDS = new Map<string, () => Promise<Command>>([
  ["serve", async () => (await import("./serve.ts")).serveCommand],
  ["plan", async () => (await import("./plan.ts")).planCommand],
  ["run", async () => (await import("./run.ts")).runCommand],
  ["warm", async () => (await import("./run.ts")).warmCommand],
  ["connect", async () => (await import("./connect.ts")).connectCommand],
  ["pin", async () => (await import("./pin.ts")).pinCommand],
  ["inspect", async () => (await import("./inspect.ts")).inspectCommand],
  ["invalidate", async () => (await import("./admin.ts")).invalidateCommand],
  ["token", async () => (await import("./admin.ts")).tokenCommand],
]);

async function main([name, ...args]: string[]): Promise<number> {
  if (name === "--version" || name === "-v") {
    console.log(VERSION);
    return 0;
  }
  const own = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  if (name === undefined || name === "help" || [name, ...own].some((arg) => arg === "--help" || arg === "-h")) {
    const { helpFor } = await import("./help.ts");
    console.log(helpFor(name === "help" ? args[0] : name));
    return name === undefined ? 2 : 0;
  }
  const load = COMMANDS.get(name);
  if (!load) throw new UsageError(`"${name}" is not a command. These are: ${[...COMMANDS.keys()].join(", ")}.`);
  if (name !== "serve") subscribe("undici:client:beforeConnect", skipOptimizingWasm);
  return (await load())(args);
}

/**
 * undici's HTTP parser is WebAssembly, which V8 soon compiles a second time, for speed. That takes 35 MB and a core from the
 * agent, and a turn has too few requests to gain by it. Setting a flag slows the loading of modules, so it is done late.
 */
function skipOptimizingWasm(): void {
  process.getBuiltinModule("node:v8").setFlagsFromString("--liftoff-only");
}

/** The service's messages speak of HTTP, and the user has set variables. */
function hintFor(error: Error): string {
  if (error instanceof ToolStoreNetworkError) return ` ${HOW_TO_START}`;
  if (!(error instanceof ToolStoreHttpError)) return "";
  if (error.status === 401) return " Check TOOL_STORE_API_KEY.";
  return !error.problem || error.code === "not_found"
    ? " Check TOOL_STORE_URL: it is the service's root, with no /v1."
    : "";
}

main(process.argv.slice(2))
  .catch((error: unknown) => {
    complain(error instanceof Error ? `${error.message}${hintFor(error)}` : String(error));
    return error instanceof UsageError ? 2 : 1;
  })
  .then((code) => {
    process.exitCode = code;
    exitDespiteStderr();
  });
