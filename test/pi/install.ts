import { join } from "node:path";
import { installApart, modulesOf } from "../support/npm-apart.ts";

const PACKAGE = "@earendil-works/pi-coding-agent";

export const PI = join(modulesOf("pi"), ".bin/pi");
export const PI_PACKAGE = join(modulesOf("pi"), PACKAGE);
export const ADAPTER = join(modulesOf("pi"), "pi-mcp-adapter");
export const PIS = { "1.10": PI_PACKAGE, 1.11: join(modulesOf("pi-next"), PACKAGE) };
/** From before built-in MCP. */
export const OLD_PI = join(modulesOf("pi-old"), ".bin/pi");
export const OLD_ADAPTERS = {
  "2.32.1": join(modulesOf("pi-old"), "pi-mcp-adapter"),
  "2.11.0": join(modulesOf("pi-old"), "adapter-2-11"),
};

export default function installPi() {
  installApart("pi", { [PACKAGE]: "~1.10.0", "pi-mcp-adapter": "~2.36.0" });
  installApart("pi-next", { [PACKAGE]: "~1.11.0" });
  installApart("pi-old", {
    [PACKAGE]: "0.84.4",
    "pi-mcp-adapter": "2.32.1",
    "adapter-2-11": "npm:pi-mcp-adapter@2.11.0",
  });
}
