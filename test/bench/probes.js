// Times warm plans and /readyz, each on a new connection. It is a process of its own, so that the load cannot hold it up.
import { request } from "node:http";
import { setTimeout as pause } from "node:timers/promises";

const { url, headers, request: json, ms } = JSON.parse(process.argv[2]);
const timed = (path, body) =>
  new Promise((resolve, reject) => {
    const begun = performance.now();
    const onReply = (reply) => reply.resume().on("end", () => resolve(performance.now() - begun));
    request(url + path, { method: body ? "POST" : "GET", headers, agent: false }, onReply)
      .on("error", reject)
      .end(body);
  });

const times = { plan: [], ready: [] };
for (const end = performance.now() + ms; performance.now() < end; await pause(20)) {
  times.plan.push(timed("/v1/sessions/warm/plan", JSON.stringify(json)));
  await pause(20);
  times.ready.push(timed("/readyz"));
}
console.log(JSON.stringify({ plan: await Promise.all(times.plan), ready: await Promise.all(times.ready) }));
