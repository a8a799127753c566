import { basename } from "node:path";
import { pathToFileURL } from "node:url";
import { Hub } from "../agent/hub.ts";
import { clientOf, type Message } from "../agent/messages.ts";
import { open, type ToolsTurn } from "../agent/open-tools.ts";
import type { McpTransport } from "../agent/pipe.ts";
import { Flow } from "../files/valve.ts";
import { PRECONNECT_OPTIONS, parse, preconnectOf, required, TURN_OPTIONS } from "./arguments.ts";
import { serveStdio } from "./serve-stdio.ts";
import { complain, describeTiming } from "./terminal.ts";
import { withTurnInputs } from "./turn-command.ts";

const { unattended: _, ...COMMON } = TURN_OPTIONS;
const OPTIONS = {
  ...COMMON,
  server: { type: "string" },
  ...PRECONNECT_OPTIONS,
  verbose: { type: "boolean" },
} as const;

/** The configuration's servers, or one of them, as a stdio server. It ends with its stdin, and ends its processes. */
export async function connectCommand(args: string[]): Promise<number> {
  const { values } = parse(args, OPTIONS);
  const name = values.server === undefined ? undefined : required(values.server, "--server");
  const preconnect = preconnectOf(values);

  return withTurnInputs(values, async ({ signal, onProgress: _, ...inputs }) => {
    let turn: ToolsTurn | undefined;
    const flow = new Flow();
    const tellStoreErrors = (): void => {
      for (const error of turn?.storeErrors.splice(0) ?? []) complain(`${error.message} Went on without it.`);
    };
    // The plan waits for the client's first message, since a server's tools can depend on what the client declares.
    const openFor = async (first: Message, callOff: AbortSignal): Promise<McpTransport> => {
      const { capabilities: clientCapabilities, hello } = clientOf(first);
      const here = { uri: pathToFileURL(process.cwd()).href, name: basename(process.cwd()) };
      const roots = clientCapabilities.roots ? [here] : undefined;
      turn = await open({ ...inputs, clientCapabilities, roots, preconnect, signal: callOff }, name, {
        client: hello,
        flow,
        keepsDigits: true,
      });
      tellStoreErrors();
      for (const server of turn.report) {
        const isOff = server.status === "switched_off" && server.reason !== "disabled" && name === undefined;
        if (server.status === "unavailable" || isOff) complain(`${server.name}: ${server.message}`);
        if (values.verbose) complain(`${server.name}: ${describeTiming(server)}`);
      }
      return name === undefined ? new Hub(turn) : turn.transport(name);
    };
    try {
      await serveStdio(openFor, flow, signal, inputs.deadlineMs);
    } finally {
      await turn?.close();
      tellStoreErrors();
    }
    return 0;
  });
}
