import { describe } from "vitest";
import { casesOf } from "../pi/ways-in-cases.ts";

describe.each(["claude", "codex"])("through run -- %s", casesOf);
