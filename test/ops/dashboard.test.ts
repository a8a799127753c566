import { expect, test } from "vitest";
import { DROP_MEANINGS, DROP_REASONS } from "../../service/core/codes.ts";
import { U2 } from "../support/api.ts";
import { openPage } from "../support/browser.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { KEYS, WITH_KEYS, world } from "../support/world.ts";

const MARKUP = "<img src=x onerror=alert(1)><b>crm</b>";

async function submit(page, field, text) {
  await page.fill(field, text);
  await page.press(field, "Enter");
}

test("empty, it says so, explains every reason, and loads nothing from elsewhere", async () => {
  const { a } = await world();
  const { page, requests, errors } = await openPage(`${a.url}/dashboard`);
  await page.getByText("No listing was dropped").waitFor();
  expect([await page.textContent("#rate"), await page.locator("#reasons code").allTextContents()]).toEqual([
    "–",
    DROP_REASONS,
  ]);
  await submit(page, "#session", "nobody");
  await page.getByText("Its next turn is cold").waitFor();
  expect([requests.filter((url) => !url.startsWith(a.url)), errors]).toEqual([[], []]);
});

test("with data, it shows the rate, the drops and why a turn was cold, and markup stays text", async () => {
  const [{ a }, { url }] = [await world(), await mcpServer()];
  const id = "chat/1 <i>?";
  for (const scope of [{ speaker: "u1" }, U2, U2, U2, U2]) await a.one(id, { url, name: MARKUP }, { scope });

  const { page, errors } = await openPage(`${a.url}/dashboard`, { viewport: { width: 375, height: 700 } });
  await page.getByText("60.0%").waitFor();
  expect(await page.locator("#reasons li").first().textContent()).toBe(`scope_changed1${DROP_MEANINGS.scope_changed}`);
  expect(await page.locator("#chart i").count()).toBe(1);
  await submit(page, "#session", id);
  await page.locator("#answer table").waitFor();
  const cells = await page.locator("#answer tr").nth(1).locator("td").allTextContents();
  expect(cells).toEqual([MARKUP, "fresh", expect.any(String), `scope_changed${DROP_MEANINGS.scope_changed}`]);
  expect([await page.locator("#answer img, #answer b").count(), errors]).toEqual([0, []]);
  expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(375);
});

test("where a key is needed it asks for an admin's, and keeps it nowhere", async () => {
  const { a } = await world("redis", WITH_KEYS);
  const { page, requests } = await openPage(`${a.url}/dashboard`);
  for (const [key, answer] of [
    ["wrong", "is not known"],
    [KEYS.runner, "This needs an admin key"],
  ]) {
    await submit(page, "#key", key);
    await page.getByText(answer).waitFor();
    expect(await page.isVisible("main")).toBe(false);
  }
  await submit(page, "#key", KEYS.admin);
  await page.getByText("No listing was dropped").waitFor();
  const kept = await page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie, location.href])");
  expect(kept + requests.join()).not.toContain(KEYS.admin);
});
