import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** The manual's links that lead to no file or no heading, each as `page: link`. */
export function deadLinksIn(root) {
  const docs = readdirSync(join(root, "docs"), { recursive: true }).map((name) => join("docs", name));
  const pages = [...readdirSync(root), ...docs].filter((name) => name.endsWith(".md"));
  const textOf = (page) => readFileSync(join(root, page), "utf8").replace(/^```.*?^```/gms, "");
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const anchorsOf = (page) => [...textOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => anchorOf(heading));
  return pages.flatMap((page) =>
    [...textOf(page).matchAll(/(?:\]\(|src=")(?!https?:)([^)"]+)/g)].flatMap(([, link]) => {
      const [file, anchor] = link.split("#");
      const target = file ? join(dirname(page), file) : page;
      const isAlive = existsSync(join(root, target)) && (!anchor || anchorsOf(target).includes(anchor));
      return isAlive ? [] : `${page}: ${link}`;
    }),
  );
}
