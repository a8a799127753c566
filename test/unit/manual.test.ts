import { expect, test } from "vitest";
import { deadLinksIn } from "../support/links.ts";
import { ROOT } from "../support/programs.ts";

test("every link of the manual leads to a file, and to a heading in it", () => {
  expect(deadLinksIn(ROOT)).toEqual([]);
});
