import { chromium } from "playwright-core";
import { atEnd } from "./cleanup.ts";
import { onPath } from "./programs.ts";

/** A page in headless Chromium, with all that it asked for and each error that it had. */
export async function openPage(url, options = {}) {
  const executablePath = onPath("chromium") ?? onPath("chromium-browser") ?? onPath("google-chrome");
  if (!executablePath) throw new Error("This needs Chromium on PATH.");
  const args = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args });
  atEnd(() => browser.close());
  const page = await browser.newPage({ locale: "en-GB", ...options });
  const [requests, errors] = [[], []];
  page.on("request", (request) => requests.push(request.url())).on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));
  await page.goto(url);
  return { page, requests, errors };
}
