import { isObject, type JsonObject } from "../../core/text/json.ts";
import { ConfigError } from "./config-error.ts";
import { projectRootOf } from "./folders.ts";
import { stringsIn } from "./globs.ts";

// A rule that we do not understand may withhold a tool, so its server is switched off. No meaning is read into it.

/** The places that `other-clients.ts` reads. */
const READ =
  /^(permissions\.(deny|ask)|(disallowed|excluded?)Tools|tools\.exclude|options\.disabled_tools|settings\.approveTools|(experimental\.)?policies|agent\.(profiles|tool_permissions)|mcp\.(allowed|excluded)|(dis|en)abledMcp(json)?Servers|(allow|exclude)MCPServers|(allowed|denied)McpServers)$/;
/** In those lists too, these are not read: `Mcp(crm:x)`, `mcp:crm:x` and `crm/x`. */
const OTHER_SPELLING = /^mcp\(|^[^@(]*[:/]/i;
/** These keys are read where their shape is OpenCode's or Amazon Q's. */
const READ_IF_FLAT = /^((agents?|mode)\.[^.]+\.)?(tools|permissions?)$/;
/** These keys only spare a question, or are no rules at all. */
const HARMLESS =
  /(^|\.)(toolStore|inputs|history|cached\w*|\w*Usage|autoApprove|alwaysAllow|directTools|toolExposure|permissions\.allow(ed_tools)?|tools\.allowed)$|^(projects\.[\s\S]+\.)?allowedTools$/;
const ABOUT_RULES = /tool|mcp|server|permission|polic|rule|den(y|ied)|block|disable|exclude/i;
const FILTERS_TOOLS =
  /^(?=.*tool)(?=.*(allow|den[iy]|block|disable|enable|include|exclude|filter|only|hid|(white|black)list))/i;
const RESTRICTS =
  /permission|polic|^den(y|ied)|^block|^exclude|(white|black|allow|deny)_?list|approval|confirm|restrict/i;
const ALL_OF_MCP = /^mcp[_:./(]*(\.?\*[_:*]*\)?)?$|^use_mcp_tool$/i;

export function unreadRule(place: string): ConfigError {
  return new ConfigError(
    place,
    "looks like a rule about its tools, and is not one that is read here. Use toolStore's lists",
  );
}

/** For a field of a server's entry. */
export function mayRestrict(key: string, value: unknown): boolean {
  if (HARMLESS.test(key) || (typeof value === "object" && Object.keys(value ?? {}).length === 0)) return false;
  return FILTERS_TOOLS.test(key) || RESTRICTS.test(key) || (/tool/i.test(key) && typeof value === "object");
}

/** Throws for the first place outside the servers' entries that speaks of this server's tools, or may. */
export function refuseUnreadRules(
  name: string,
  others: string[],
  document: JsonObject,
  entries: unknown,
  cwd: string,
): void {
  const visit = (value: unknown, place: string): void => {
    if (HARMLESS.test(place) || value === entries) return;
    const isAbout = (text: string): boolean =>
      text.split("|").some((each) => names(each, name, place) || (ALL_OF_MCP.test(each) && each !== "mcp"));
    if (READ.test(place)) {
      if (stringsIn(value).some((item) => OTHER_SPELLING.test(item) && isAbout(item))) throw unreadRule(place);
    } else if (typeof value === "string") {
      const mayBeAnyTool = FILTERS_TOOLS.test(place) && !others.some((other) => names(value, other, place));
      if (isAbout(value) || (mayBeAnyTool && value !== "")) throw unreadRule(place);
    } else if (Array.isArray(value)) {
      if (!READ_IF_FLAT.test(place)) for (const item of value) visit(item, place);
    } else if (isObject(value)) {
      for (const [key, member] of Object.entries(value)) {
        const inner = place === "" ? key : `${place}.${key}`;
        const isOthers = others.includes(key) || (place === "projects" && key !== projectRootOf(cwd));
        const isRead = READ_IF_FLAT.test(place) && (typeof member === "boolean" || place.endsWith("permission"));
        if (isOthers || isRead || member === entries || (place === "" && key === name)) continue;
        if (/^projects\./.test(place) && /^(mcpServers|(dis|en)abledMcp(json)?Servers)$/.test(key)) continue;
        if (isAbout(key) || (key === "mcp" && RESTRICTS.test(place))) throw unreadRule(inner);
        visit(member, inner);
      }
    }
  };
  visit(document, "");
}

/** Clients put the server's name first, or after `mcp` or `@`. Without those it may be a word that is there by chance. */
function names(text: string, server: string, place: string): boolean {
  const [, start = "", rest = ""] = /^\^?(@|mcp[_:./(-]+)?(.*)$/is.exec(text.trim()) ?? [];
  const [said, own] = [rest, server].map((each) => each.toLowerCase().replace(/[^a-z\d]/g, "_")) as [string, string];
  const isProse = /\s/.test(rest.slice(server.length).replace(/\(.*/s, ""));
  return (
    (said === own || said.startsWith(`${own}_`)) &&
    !isProse &&
    (/^mcp/i.test(start) || ABOUT_RULES.test(place.split(".").slice(-2).join()))
  );
}
