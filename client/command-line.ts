// Reading another program's command line and version.

/** What a command line gives for a flag, up to its `--`. */
export function valuesOf(args: string[], ...names: string[]): string[] {
  const flags = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  return flags.flatMap((arg, i) => {
    const [name = "", value] = arg.split(/=(.*)/s);
    return names.includes(name) ? (value ?? flags[i + 1] ?? []) : [];
  });
}

/** By major and minor number. */
export function isAtLeast(version: string | undefined, least: string): boolean {
  const rank = (text = ""): number => {
    const [major = 0, minor = 0] = text.split(".").map((part) => Number.parseInt(part, 10));
    return major * 10_000 + minor;
  };
  return rank(version) >= rank(least);
}
