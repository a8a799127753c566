import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { buildSync } from "esbuild";

/** Bundles a built file with the packages that it imports, and writes the licence of each beside it. */
export function bundlePackages(file, { external = [], banner = [] } = {}) {
  const notices = `${basename(file, ".js")}.LICENSES.txt`;
  const { metafile } = buildSync({
    entryPoints: [file],
    outfile: file,
    allowOverwrite: true,
    bundle: true,
    platform: "node",
    format: "esm",
    external,
    banner: { js: [`// For the licences of the packages in this file, see ${notices}.`, ...banner].join("\n") },
    minifyWhitespace: true,
    minifySyntax: true,
    legalComments: "none",
    metafile: true,
  });
  const folders = Object.keys(metafile.inputs).flatMap(
    (input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? [],
  );
  writeFileSync(join(file, "..", notices), [...new Set(folders)].sort().map(noticeOf).join("\n\n"));
}

function noticeOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const isNotice = (file) => /^(licen[cs]e|notice)/i.test(file) && statSync(join(folder, file)).isFile();
  const files = readdirSync(folder, { recursive: true }).filter(isNotice);
  if (files.length === 0) throw new Error(`${name} has no licence file, so it cannot be bundled.`);
  const texts = files.map((file) => readFileSync(join(folder, file), "utf8").trim());
  return [`===== ${name} ${version} (${license}) =====`, ...texts].join("\n\n");
}
