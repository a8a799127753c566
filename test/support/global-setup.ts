import { join } from "node:path";
import { buildSync } from "esbuild";
import { endAll, tempDir } from "./cleanup.ts";
import { ROOT } from "./programs.ts";
import { connectTo, startRedis } from "./redis.ts";

export default async function setUp() {
  const { url, source } = await startRedis();
  const info = await connectTo(url).info("server");
  const [, name, version] = /(valkey)_version:(\S+)/.exec(info) ?? /(redis)_version:(\S+)/.exec(info);
  console.log(`Testing against ${name} ${version}, ${source}.`);
  process.env.TEST_REDIS_URL = url;

  // The tests start this server hundreds of times, and as one file it starts in a third of the time.
  const [entry, outfile] = [join(ROOT, "test/fixtures/stdio-server.js"), join(tempDir(), "stdio-server.mjs")];
  buildSync({ entryPoints: [entry], outfile, bundle: true, minify: true, platform: "node", format: "esm" });
  process.env.TEST_STDIO_SERVER = outfile;
  return endAll;
}
