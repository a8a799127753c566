// Programs that the tests need, fetched into an ignored folder. Nothing is installed on the system.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CACHE = join(ROOT, ".cache");

export function onPath(name) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return folders.map((folder) => join(folder, name)).find((file) => existsSync(file));
}

/** Gives the folder of the packages' programs. */
export function fromConda(...specs) {
  const spec = specs.join(" ");
  const prefix = join(CACHE, "conda", spec.replace(/\W+/g, "-"));
  if (!existsSync(join(prefix, ".complete"))) {
    if (!onPath("micromamba")) throw new Error(`Fetching ${spec} from conda-forge needs micromamba on PATH.`);
    rmSync(prefix, { recursive: true, force: true });
    const home = join(CACHE, "conda", "home");
    mkdirSync(home, { recursive: true });
    const env = { ...process.env, HOME: home, MAMBA_ROOT_PREFIX: home };
    execFileSync(
      "micromamba",
      ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...specs],
      {
        env,
      },
    );
    writeFileSync(join(prefix, ".complete"), "");
  }
  return join(prefix, "bin");
}

/** Unpacks packages, with the libraries that the system lacks, and gives a script that runs one program of them. */
export function fromDebian(packages, program) {
  const names = [packages].flat();
  const root = join(CACHE, "debian", names.join("+"));
  if (!existsSync(root)) {
    const work = `${root}.${process.pid}`;
    for (const folder of ["lists", "archives"]) mkdirSync(join(work, folder, "partial"), { recursive: true });
    const settings = [
      `Dir::State::Lists=${work}/lists`,
      `Dir::Cache=${work}`,
      "Debug::NoLocking=1",
      "APT::Sandbox::User=root",
    ];
    const apt = (...args) =>
      execFileSync("apt-get", ["-qq", ...settings.flatMap((each) => ["-o", each]), ...args], { stdio: "pipe" });
    apt("update");
    apt("install", "--download-only", "--reinstall", "--no-install-recommends", "-y", ...names);
    for (const file of readdirSync(join(work, "archives")).filter((each) => each.endsWith(".deb"))) {
      execFileSync("dpkg-deb", ["-x", join(work, "archives", file), join(work, "root")]);
    }
    renameSync(join(work, "root"), root);
    rmSync(work, { recursive: true });
  }
  if (!existsSync(join(root, program))) throw new Error(`${program} is missing from ${names.join(" and ")}.`);
  const script = join(root, `run-${basename(program)}`);
  if (!existsSync(script)) {
    const triplets = ["usr/lib", "lib"].flatMap((lib) =>
      existsSync(join(root, lib)) ? readdirSync(join(root, lib)).map((each) => join(root, lib, each)) : [],
    );
    const libraries = triplets.filter((folder) => folder.includes("linux")).join(":");
    writeFileSync(script, `#!/bin/sh\nLD_LIBRARY_PATH='${libraries}' exec '${join(root, program)}' "$@"\n`, {
      mode: 0o755,
    });
  }
  return script;
}

/** From PATH, or else from the Debian package. */
export function debianProgram(program, name = program, folder = "usr/bin") {
  return onPath(program) ?? fromDebian(name, join(folder, program));
}

/** Debian's redis-server is a link into redis-tools, which apt would not fetch where it is installed. */
export function debianRedis() {
  return fromDebian(["redis-server", "redis-tools"], "usr/bin/redis-server");
}

export function redisProgram() {
  const installed = onPath("redis-server") ?? onPath("valkey-server");
  if (installed) return { program: installed, source: "from PATH" };
  const failures = [];
  for (const [source, fetch] of [
    ["fetched from Debian's packages", debianRedis],
    ["fetched from conda-forge", () => join(fromConda("redis-server=8"), "redis-server")],
  ]) {
    try {
      return { program: fetch(), source };
    } catch (error) {
      failures.push(error.message);
    }
  }
  throw new Error(
    `The tests need Redis: start Docker, or install redis-server or valkey-server.\n${failures.join("\n")}`,
  );
}

/** A Node that can run Pi. */
export function modernNode() {
  const [major, minor] = process.versions.node.split(".").map(Number);
  return major > 22 || (major === 22 && minor >= 19) ? process.execPath : join(fromConda("nodejs=24"), "node");
}
