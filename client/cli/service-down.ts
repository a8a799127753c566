import { connect } from "node:net";
import { DEFAULT_URL } from "../tool-store-client.ts";
import { complain, HOW_TO_START } from "./terminal.ts";

/** A service that is slower to connect to is not known to be down. */
const PROBE_MS = 100;

/** Prints one line if the service is down. */
export async function isServiceDown(): Promise<boolean> {
  const url = URL.parse(process.env.TOOL_STORE_URL || DEFAULT_URL);
  if (!url) return false;
  const socket = connect({
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (url.protocol === "https:" ? 443 : 80)),
    timeout: PROBE_MS,
  });
  const isDown = await new Promise<boolean>((resolve) => {
    socket
      .on("error", () => resolve(true))
      .on("connect", () => resolve(false))
      .on("timeout", () => resolve(false));
  });
  socket.destroy();
  if (isDown) complain(`No tool store answers at ${url.origin}, so the agent runs alone. ${HOW_TO_START}`);
  return isDown;
}
