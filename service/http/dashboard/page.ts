import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import { DROP_MEANINGS, ERROR_MEANINGS } from "../../core/codes.ts";

const MEANINGS = {
  drops: DROP_MEANINGS,
  others: {
    ...ERROR_MEANINGS,
    first_seen: "The session held nothing for it: it was new, idled out, failed or was dropped earlier.",
    store_unavailable: "The store could not be reached.",
  },
};

/** One document, whose policy lets nothing run but its own script, and nothing load at all. */
export function dashboardPage(): { html: string; headers: Record<string, string> } {
  const asset = (name: string): string => readFileSync(new URL(`assets/${name}`, import.meta.url), "utf8");
  const style = asset("style.css");
  const script = `const MEANINGS = ${JSON.stringify(MEANINGS)};\n${asset("script.js")}`;
  const only = (source: string): string => `'sha256-${hash("sha256", source, "base64")}'`;
  const policy = `default-src 'none'; script-src ${only(script)}; style-src ${only(style)}; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'; base-uri 'none'`;
  return {
    html: asset("index.html").replace(
      "<!-- assets -->",
      () => `<style>${style}</style><script type="module">${script}</script>`,
    ),
    headers: { "content-security-policy": policy, "referrer-policy": "no-referrer" },
  };
}
