import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, renameSync, rmSync } from "node:fs";

rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });

for (const assets of ["service/store/redis/lua", "service/http/dashboard/assets"]) {
  cpSync(assets, `dist/${assets}`, { recursive: true });
}
// Pi gives its own modules only to an extension that it compiles itself.
renameSync("dist/client/pi/extension/entry.js", "dist/client/pi/extension/entry.ts");
chmodSync("dist/client/cli/main.js", 0o755);
