import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Redis } from "ioredis";
import { atEnd, tempDir } from "./cleanup.ts";
import { freePort, until } from "./net.ts";
import { launch } from "./processes.ts";
import { redisProgram } from "./programs.ts";

/** A real Redis of the caller's own, however this machine can have one. */
export async function startRedis() {
  if (dockerAnswers()) {
    const { RedisContainer } = await import("@testcontainers/redis");
    const container = await new RedisContainer("redis:8-alpine").start();
    atEnd(() => container.stop());
    return { url: container.getConnectionUrl(), source: "through testcontainers" };
  }
  const { program, source } = redisProgram();
  return { ...(await redisProcess({ program })), source };
}

/** One that can be killed, frozen and started again on its port. */
export async function redisProcess({ program = redisProgram().program, config = "", port, args = [] } = {}) {
  port ??= await freePort();
  const folder = tempDir();
  const file = join(folder, "redis.conf");
  writeFileSync(
    file,
    `bind 127.0.0.1\nport ${port}\ndir ${folder}\n${args.includes("--sentinel") ? "" : 'save ""\n'}${config}\n`,
  );
  const server = {
    port,
    url: `redis://127.0.0.1:${port}`,
    async start() {
      const running = launch(program, [file, ...args]);
      Object.assign(server, { kill: running.kill, signal: (signal) => running.child.kill(signal) });
      await until(() => /Ready to accept|Sentinel ID/.test(running.output.stdout) || running.child.exitCode !== null);
      if (running.child.exitCode !== null) throw new Error(running.output.stdout + running.output.stderr);
    },
  };
  await server.start();
  return server;
}

export function connectTo(url, options = {}) {
  const redis = new Redis(url, { protocol: 2, ...options }).on("error", () => {});
  atEnd(() => redis.disconnect());
  return redis;
}

function dockerAnswers() {
  try {
    execFileSync("docker", ["info"], { stdio: "ignore", timeout: 10_000 });
    return true;
  } catch {
    return false;
  }
}
