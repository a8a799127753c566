import { describe } from "vitest";
import { WAYS_IN } from "./ways-in.ts";
import { casesOf } from "./ways-in-cases.ts";

describe.each(WAYS_IN)("through %s", { timeout: 120_000 }, casesOf);
