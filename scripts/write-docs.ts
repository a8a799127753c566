import { writeFileSync } from "node:fs";
import { causesPage } from "./causes-page.ts";
import { openApiYaml } from "./openapi/document.ts";

writeFileSync("openapi.yaml", openApiYaml());
writeFileSync("docs/causes.md", causesPage());
