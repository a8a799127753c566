// `npm run test:agents`: fetches the real agents, and then tests them with no network but loopback.
import installAgents, { offline } from "./install.ts";

installAgents();
offline(["node_modules/.bin/vitest", "run", "--project", "agents", ...process.argv.slice(2)]);
