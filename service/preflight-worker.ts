import { type MessagePort, parentPort } from "node:worker_threads";
import { readConfig } from "./config.ts";
import { readUpload } from "./http/read-upload.ts";
import { servePreflights } from "./planning/listing/preflight-thread.ts";
import { preflighterOn } from "./planning/listing/preflighter.ts";
import { Dialer } from "./preflight/dialer.ts";

const { env } = process;
const dialer = new Dialer({ rules: readConfig(env).egress, env });
servePreflights(parentPort as MessagePort, preflighterOn(dialer), readUpload);
