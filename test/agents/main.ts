// `npm run test:agents`: fetches the real agents, and then tests them with no network but loopback.
import { python } from "../direct/clients.ts";
import installPi from "../pi/install.ts";
import { installPackage } from "../support/guides.ts";
import { fromConda } from "../support/programs.ts";
import installAgents, { offline } from "./install.ts";

installAgents();
// For the guides.
installPi();
python();
for (const name of ["bubblewrap", "jq"]) fromConda(name);
installPackage();
offline(["node_modules/.bin/vitest", "run", "--project", "agents", ...process.argv.slice(2)]);
