import { type MessagePort, parentPort } from "node:worker_threads";
import { Dialer } from "../core/mcp/dialer.ts";
import { readConfig } from "./config.ts";
import { readUpload } from "./http/read-upload.ts";
import { servePreflights } from "./plan/listing/preflight-thread.ts";
import { preflighterOn } from "./plan/listing/preflighter.ts";

const { env } = process;
const dialer = new Dialer({ rules: readConfig(env).egress, env });
servePreflights(parentPort as MessagePort, preflighterOn(dialer), readUpload);
