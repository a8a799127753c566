import { afterEach } from "vitest";
import { endAll } from "./cleanup.ts";

afterEach(endAll);
