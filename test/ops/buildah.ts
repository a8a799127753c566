// buildah needs root, but no engine and no registry.
import { cpSync, existsSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { tempDir } from "../support/cleanup.ts";
import { outputOf } from "../support/processes.ts";
import { CACHE, fromConda, ROOT } from "../support/programs.ts";

const CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt";

/** Debian and Node 24, in place of the `node:24-slim` that would have to be pulled. */
async function baseFiles() {
  const folder = join(CACHE, "image-base");
  if (existsSync(folder)) return folder;
  const work = `${folder}.partial`;
  rmSync(work, { recursive: true, force: true });
  const mirror = /'(.*?)\/pool\//.exec(
    await outputOf("apt-get", ["download", "--print-uris", "base-files"], { cwd: tempDir() }),
  )[1];
  await outputOf("debootstrap", ["--variant=minbase", "bookworm", work, mirror]);
  cpSync(dirname(fromConda("nodejs=24")), join(work, "opt/node"), { recursive: true, verbatimSymlinks: true });
  renameSync(work, folder);
  return folder;
}

/** A new storage with the base image in it. `own` are the flags that name it, and `how` those of a build. */
export async function imageBuilder() {
  const storage = tempDir();
  const own = ["--storage-driver", "vfs", "--root", join(storage, "root"), "--runroot", join(storage, "run")];
  const buildah = async (...args) => (await outputOf("buildah", [...own, ...args], { cwd: ROOT })).trim();

  const base = await buildah("from", "scratch");
  await buildah("copy", base, await baseFiles(), "/");
  const registry = (await outputOf("npm", ["config", "get", "registry"])).trim();
  const baseEnv = [
    "PATH=/opt/node/bin:/usr/bin:/bin",
    `npm_config_registry=${registry}`,
    "NODE_EXTRA_CA_CERTS=/ca.crt",
  ];
  await buildah("copy", base, process.env.NODE_EXTRA_CA_CERTS ?? CA_BUNDLE, "/ca.crt");
  await buildah("config", ...baseEnv.flatMap((each) => ["--env", each]), base);
  await buildah("commit", "--rm", "--format", "docker", base, "localhost/base");
  const how = ["--isolation", "chroot", "--pull-never", "--format", "docker", "--build-arg", "BASE=localhost/base"];
  return { buildah, own, how };
}
