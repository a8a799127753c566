// The official clients, each playing a script. It gives the greeting, each step's result, and what the server sent unasked.
import { join } from "node:path";
import * as second from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as FirstClient } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport as FirstSse } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport as FirstStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as FirstHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { z } from "zod";
import { until } from "../support/net.ts";
import { outputOf } from "../support/processes.ts";
import { fromConda, ROOT } from "../support/programs.ts";
import { CAPABILITIES, INFO } from "./script.ts";

export const python = () => join(fromConda("mcp", "python=3.12"), "python");

const SECOND = {
  stdio: StdioClientTransport,
  sse: second.SSEClientTransport,
  http: second.StreamableHTTPClientTransport,
};
const options = { capabilities: CAPABILITIES };
export const CLIENTS = {
  "SDK 1": { create: () => new FirstClient(INFO, options), stdio: FirstStdio, sse: FirstSse, http: FirstHttp },
  "SDK 2, legacy": { create: () => new second.Client(INFO, options), ...SECOND },
  "SDK 2, modern": {
    create: () => new second.Client(INFO, { ...options, versionNegotiation: { mode: { pin: "2026-07-28" } } }),
    ...SECOND,
  },
};

export function directTransport(kind, { url, type = "http", headers, ...entry }) {
  return url
    ? new CLIENTS[kind][type](new URL(url), { requestInit: { headers } })
    : new CLIENTS[kind].stdio({ ...entry, stderr: "ignore" });
}

export async function playInPython(entry, steps, answers) {
  const own = steps.filter(({ method }) => method !== "subscriptions/listen");
  const given = JSON.stringify({ entry, steps: own, answers, info: INFO });
  return JSON.parse(await outputOf(python(), [join(ROOT, "test/fixtures/script-client.py"), given]));
}

/** A step may also be a function, which is run. */
export async function play(kind, transport, steps, answers) {
  const [client, results, heard] = [CLIENTS[kind].create(), [], []];
  const answer = async ({ method, params }) => {
    heard.push({ method, params });
    return params?.mode === "url" ? { action: "accept" } : answers[method];
  };
  if (client instanceof FirstClient) client.fallbackRequestHandler = answer;
  else for (const method of Object.keys(answers)) client.setRequestHandler(method, answer);
  client.fallbackNotificationHandler = async ({ method, params }) => void heard.push({ method, params });
  await client.connect(transport);
  try {
    const greeting = [client.getServerCapabilities(), client.getServerVersion(), client.getInstructions()];
    for (const step of steps) {
      if (typeof step === "function") await step();
      else results.push(await resultOf(client, step, results, heard));
      if (step.until) await until(() => heard.some(({ method }) => method === step.until));
    }
    return { greeting, results, heard };
  } finally {
    await client.close();
  }
}

async function resultOf(client, { method, params, cancels }, results, heard) {
  const control = new AbortController();
  const onprogress = ({ progress }) => {
    heard.push({ method: "progress", params: { progress } });
    if (cancels) control.abort("Enough.");
  };
  const how = { onprogress, signal: control.signal, timeout: 20_000 };
  const taskId = results.findLast((result) => result?.task)?.task.taskId ?? "none";
  try {
    if (method.startsWith("notifications/")) return await client.notification({ method, params });
    if (method === "subscriptions/listen") return (await client.listen?.(params))?.honoredFilter;
    // These two validate the tools and their output.
    if (method === "tools/list") return await client.listTools(undefined, { cacheMode: "refresh" });
    if (method === "tools/call" && !params.task)
      return await (client instanceof FirstClient
        ? client.callTool(params, undefined, how)
        : client.callTool(params, how));
    return await client.request(
      { method, params: params?.taskId === "last" ? { taskId } : params },
      z.looseObject({}),
      how,
    );
  } catch (error) {
    if (control.signal.aborted) return "cancelled";
    // SDK 2 makes an HTTP error of a JSON-RPC error that comes with a 404.
    const { code, message, data } = error.data?.text?.startsWith("{") ? JSON.parse(error.data.text).error : error;
    return { error: { code, message, data } };
  }
}
