import { writeFileSync } from "node:fs";
import { openApiYaml } from "./document.ts";

writeFileSync("openapi.yaml", openApiYaml());
