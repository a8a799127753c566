import { isObject } from "../text/json.ts";

/** The optional fields of an MCP object, and theirs in turn. */
interface Optionals {
  [field: string]: Optionals;
}

function fields(...names: string[]): Optionals {
  return Object.fromEntries(names.map((name) => [name, {}]));
}

const DESCRIBED: Optionals = {
  ...fields("title", "description", "_meta"),
  icons: fields("mimeType", "sizes", "theme"),
};
const SCHEMA = fields("$schema", "properties", "required");

export const TOOL: Optionals = {
  ...DESCRIBED,
  inputSchema: SCHEMA,
  outputSchema: SCHEMA,
  execution: fields("taskSupport"),
  annotations: fields("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"),
};
export const RESOURCE: Optionals = {
  ...DESCRIBED,
  ...fields("mimeType", "size"),
  annotations: fields("audience", "priority", "lastModified"),
};
export const PROMPT: Optionals = { ...DESCRIBED, arguments: fields("title", "description", "required") };

/** Many serialisers write `null` for an unset field, which strict clients refuse. Any other `null` means something. */
export function withoutNulls<T>(value: T, optionals: Optionals): T {
  if (Object.keys(optionals).length === 0) return value;
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item, optionals)) as T;
  if (!isObject(value)) return value;
  const kept: Record<string, unknown> = { ...value };
  for (const [field, inner] of Object.entries(optionals)) {
    if (kept[field] === null) delete kept[field];
    else if (kept[field] !== undefined) kept[field] = withoutNulls(kept[field], inner);
  }
  return kept as T;
}
