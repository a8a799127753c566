/** The first whose built-in MCP and commands are known to work with the extension. */
export const LEAST_PI = "1.10";

/** By major and minor number. */
export function isAtLeast(version: string | undefined, least: string): boolean {
  const rank = (text = ""): number => {
    const [major = 0, minor = 0] = text.split(".").map((part) => Number.parseInt(part, 10));
    return major * 10_000 + minor;
  };
  return rank(version) >= rank(least);
}
