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

/** Leaves what has not changed alone, so that a refresh costs no selection and makes no screen reader speak. */
export function fill(id: string, ...children: Child[]): void {
  const [node, next] = [byId(id), element("div", "", ...children)];
  if (node.innerHTML !== next.innerHTML) node.replaceChildren(...next.childNodes);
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
