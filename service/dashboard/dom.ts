import { HIDDEN, visible } from "../../core/text/visible.ts";

// All text reaches the page as text nodes, never as markup.

export type Child = Node | string;

export function byId<Found extends HTMLElement = HTMLElement>(id: string): Found {
  return document.getElementById(id) as Found;
}

export function element(tag: string, className: string, ...children: Child[]): HTMLElement {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/** By id: what is to be shown once the reader's selection or finger has left it. */
const postponed = new Map<string, Child[]>();
let pressed: Node | null = null;
function fillPostponed(): void {
  for (const [id, children] of [...postponed]) fill(id, ...children);
}
document.addEventListener("selectionchange", fillPostponed);
document.addEventListener("pointerdown", ({ target }) => {
  pressed = (target as Element).closest("a");
});
for (const type of ["click", "auxclick", "pointercancel", "contextmenu"]) {
  document.addEventListener(type, () => {
    pressed = null;
    setTimeout(fillPostponed);
  });
}

/** A refresh costs no click, no selection and no focus, and makes no screen reader speak of what is as it was. */
export function fill(id: string, ...children: Child[]): void {
  const [node, next, selection] = [byId(id), element("div", "", ...children), getSelection()];
  postponed.delete(id);
  if (node.innerHTML === next.innerHTML) return;
  // What is cleared goes at once, since it may be another tenant's or another period's.
  const isSelected = selection?.type === "Range" && selection.getRangeAt(0).intersectsNode(node);
  if (children.length > 0 && (isSelected || node.contains(pressed))) {
    postponed.set(id, children);
    return;
  }
  const focused = node.contains(document.activeElement) ? document.activeElement : null;
  node.replaceChildren(...next.childNodes);
  if (focused) [...node.querySelectorAll("a")].find((link) => link.isEqualNode(focused))?.focus();
}

/** A server's or a caller's text, in which each hidden character is marked. Its lines stay lines. */
export function foreign(text: string): Child[] {
  return text.split(HIDDEN).map((part, i) => {
    const isPlain = i % 2 === 0 || part === "\n";
    return isPlain ? part : element("mark", "hidden-character", visible(part));
  });
}

/** Our own sentences put names of settings between backticks. */
export function prose(text: string): Child[] {
  return text.split("`").map((part, i) => (i % 2 === 1 ? element("code", "", part) : part));
}

/** On a narrow page each row is a block, in which a cell shows its column's name. */
export function table(head: string[], rows: Child[][]): HTMLElement {
  const cellsOf = (row: Child[]): HTMLElement[] =>
    row.map((child, i) => {
      const cell = element("td", "", child);
      cell.dataset.column = head[i];
      return cell;
    });
  return element(
    "table",
    "",
    element("thead", "", element("tr", "", ...head.map((name) => element("th", "", name)))),
    element("tbody", "", ...rows.map((row) => element("tr", "", ...cellsOf(row)))),
  );
}
