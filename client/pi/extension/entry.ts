import * as pi from "@earendil-works/pi-coding-agent";
import { install } from "./install.ts";
import type { ExtensionApi } from "./pi-types.ts";

/** What Pi loads. Only this file goes through Pi's loader, so only here can Pi's own module be imported. */
export default function toolStore(api: ExtensionApi): Promise<void> {
  return install(api, pi);
}
