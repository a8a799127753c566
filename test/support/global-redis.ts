import { endAll } from "./cleanup.ts";
import { connectTo, startRedis } from "./redis.ts";

export default async function setUp() {
  const { url, source } = await startRedis();
  const info = await connectTo(url).info("server");
  const [, name, version] = /(valkey)_version:(\S+)/.exec(info) ?? /(redis)_version:(\S+)/.exec(info);
  console.log(`Testing against ${name} ${version}, ${source}.`);
  process.env.TEST_REDIS_URL = url;
  return endAll;
}
