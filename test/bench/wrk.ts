// Load comes from wrk. A generator in Node would itself be the limit, and would flatter the slower side.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempDir } from "../support/cleanup.ts";
import { launch } from "../support/processes.ts";
import { debianProgram } from "../support/programs.ts";
import { KEYS } from "../support/world.ts";

/** Plans sessions `s1`, `s2`... at random, each time with a new token. It throws if any answer is an error. */
export async function wrk(url, request, { seconds, sessions = 1000, connections = 32 }) {
  const script = join(tempDir(), "plan.lua");
  writeFileSync(
    script,
    `local parts = {}
    function init()
      local headers = { ["Content-Type"] = "application/json", Authorization = "Bearer ${KEYS.admin}" }
      local body = [==[${JSON.stringify(request).replace(/Bearer .{8}/, "Bearer @@@@@@@@")}]==]
      parts = { wrk.format("POST", "/v1/sessions/s@/plan", headers, body):match("^(.-)@(.-)@+(.*)$") }
    end
    function request()
      return parts[1] .. math.random(${sessions}) .. parts[2] .. math.random(10000000, 99999999) .. parts[3]
    end
    function done(run, latency)
      local e = run.errors
      print(string.format('{"count":%d,"us":%d,"errors":%d,"p99":%d}', run.requests, run.duration,
        e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(99)))
    end`,
  );
  const args = ["-t1", `-c${connections}`, `-d${seconds}s`, "--timeout", "10s", "-s", script, url];
  const { stdout, stderr } = await launch(debianProgram("wrk"), args).done;
  const result = JSON.parse(/^\{.*/m.exec(stdout)?.[0] ?? "null");
  if (!result || result.errors > 0) throw new Error(`The load failed:\n${stdout}${stderr}`);
  return { count: result.count, rate: (result.count * 1e6) / result.us, p99: result.p99 / 1000 };
}
