import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

if (!existsSync("node_modules/typescript")) {
  if (process.env.npm_command !== "pack") {
    console.error("The build needs the development packages. Run `npm ci` first.");
    process.exit(1);
  }
  // `npm pack` in a fresh clone. Its stdout is the file's name, and its own flags must not reach this install.
  const install = ["ci", "--ignore-scripts", "--include=dev", "--dry-run=false"];
  execFileSync(process.execPath, [process.env.npm_execpath, ...install], { stdio: ["ignore", 2, 2] });
}
const { buildSync } = await import("esbuild");
const { bundlePackages } = await import("./bundle-packages.js");

rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });

cpSync("service/store/redis/lua", "dist/service/store/redis/lua", { recursive: true });
cpSync("service/dashboard/index.html", "dist/dashboard/index.html");
const page = ["main.ts", "style.css", "server-view.css"].map((file) => `service/dashboard/${file}`);
buildSync({ entryPoints: page, outdir: "dist/dashboard", bundle: true, format: "esm" });
// The entry points' types do not reach into the service.
for (const file of readdirSync("dist/service", { recursive: true })) {
  if (file.endsWith(".d.ts")) rmSync(`dist/service/${file}`);
}
const extension = "dist/client/pi/extension";
const entry = readFileSync(`${extension}/entry.js`, "utf8");
writeFileSync(`${extension}/entry.mjs`, entry.replace("./install.js", "./install.mjs"));
rmSync(`${extension}/entry.js`);
// The rest of the extension is one file, which loads sooner and can be copied into a sandbox. The preload runs in any Node that the agent starts.
for (const [name, outfile, options] of [
  ["install.js", "install.mjs", { format: "esm" }],
  ["preload.js", "preload.cjs", { format: "cjs", target: "node12" }],
]) {
  const files = { entryPoints: [`${extension}/${name}`], outfile: `${extension}/${outfile}` };
  buildSync({ ...files, bundle: true, platform: "node", packages: "external", ...options });
}

bundlePackages("dist/service/telemetry/tracing-sdk.js", {
  // The API keeps the global tracer, so the service and the SDK have to share one copy.
  external: ["@opentelemetry/api"],
  banner: [
    'import { createRequire as requireFrom } from "node:module";',
    "const require = requireFrom(import.meta.url), __dirname = import.meta.dirname;",
  ],
});
// Every turn needs these. The few functions that they use load at once, where finding and loading the packages takes 20 ms.
for (const file of ["decode-text.js", "spelling.js"]) bundlePackages(`dist/core/text/${file}`);

// The command starts anew on every turn, and as one CommonJS file it does so about a third sooner. It stands as deep in
// `dist` as its sources do, so that their relative paths hold.
const command = "dist/client/cli/main.cjs";
const { outputFiles } = buildSync({
  entryPoints: ["dist/client/cli/main.js"],
  outfile: command,
  bundle: true,
  platform: "node",
  format: "cjs",
  packages: "external",
  external: ["../../service/main.js"],
  define: { "import.meta.url": "commandUrl" },
  banner: { js: '"use strict";\nconst commandUrl = require("node:url").pathToFileURL(__filename);' },
  minify: true,
  write: false,
});
rmSync("dist/client/cli", { recursive: true });
mkdirSync("dist/client/cli");
writeFileSync(command, outputFiles[0].contents, { mode: 0o755 });
