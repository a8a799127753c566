// What the service is measured beside. `bare FILE` sends fixed bytes. `json REDIS_URL` keeps a session's listings as
// JSON in Redis, and parses them for each plan. Neither checks a key or writes a log.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Redis } from "ioredis";

const [kind, source] = process.argv.slice(2);
const send = (response, body) =>
  response.writeHead(200, { "content-type": "application/json", "content-length": Buffer.byteLength(body) }).end(body);

const handlers = {
  bare() {
    const body = readFileSync(source);
    return (request, response) => request.resume().on("end", () => send(response, body));
  },
  json() {
    const redis = new Redis(source);
    return async (request, response) => {
      const { servers } = JSON.parse(Buffer.concat(await request.toArray()));
      const stored = JSON.parse(await redis.get(`copy:${request.url.split("/")[3]}`));
      send(response, JSON.stringify({ ...stored, servers: stored.servers.slice(0, servers.length) }));
    };
  },
};
const server = createServer(handlers[kind]()).listen(0, "127.0.0.1", () => console.log(server.address().port));
