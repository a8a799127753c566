import { realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import { install, isPi } from "./install.ts";
import type { ExtensionApi, Pi } from "./pi-types.ts";

// What Pi loads. Node runs it as it is, which saves the 200 ms that Pi takes to compile a file at a new path. So it has to
// find the running Pi's module itself. Where it cannot, the import by name fails, and Pi compiles it and supplies that.

const [, script = ""] = process.argv;
const own = isPi("node", [script]) ? new URL("index.js", pathToFileURL(realpathSync(script))) : undefined;
const running: Pi | undefined = own && (await import(own.href).catch(() => undefined));
const pi = running ?? (await import("@earendil-works/pi-coding-agent"));

export default function toolStore(api: ExtensionApi): Promise<void> {
  return install(api, pi, (file) =>
    own && running ? createRequire(own)("jiti").createJiti(own.href).import(file) : import(file),
  );
}
