import type { Listing } from "../../core/api/replies.ts";
import { MODERN_VERSION } from "../../core/api/version.ts";
import type { JsonObject } from "../../core/text/json.ts";

export const LEGACY_VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

/** The result of a handshake in either era, or of a list, as a server with this listing would give it. */
export function answerFromSeed(listing: Listing, method: string, params?: JsonObject): JsonObject | undefined {
  const { tools, resources, prompts, instructions, protocolVersion = "" } = listing;
  // Some servers serve tools without advertising them, and a client would then not ask.
  const capabilities = { ...(tools.length > 0 && { tools: {} }), ...listing.capabilities };
  const { name = "", version = "" } = listing.serverInfo ?? {};
  const serverInfo = { ...listing.serverInfo, name: String(name), version: String(version) };
  switch (method) {
    case "initialize": {
      // Revisions are dates, so the earlier of the two is the one that both sides speak.
      const spoken = [protocolVersion, params?.protocolVersion].filter((each) =>
        LEGACY_VERSIONS.includes(String(each)),
      );
      return { protocolVersion: spoken.sort()[0] ?? LEGACY_VERSIONS.at(-1), capabilities, serverInfo, instructions };
    }
    case "server/discover": {
      const _meta = { "io.modelcontextprotocol/serverInfo": serverInfo };
      return { supportedVersions: [MODERN_VERSION], capabilities, instructions, _meta };
    }
    case "tools/list":
      return { tools };
    case "resources/list":
      return { resources };
    case "resources/templates/list":
      return listing.resourceTemplates ? { resourceTemplates: listing.resourceTemplates } : undefined;
    case "prompts/list":
      return { prompts };
    default:
      return undefined;
  }
}
