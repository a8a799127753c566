/** What the page shows. It stands after the `#`, which reaches no server and no log. */
export interface View {
  hours?: string;
  server?: string;
  session?: string;
}

export function currentView(): View {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The address of the current view with these changes. */
export function addressOf(changes: View): string {
  const parts = Object.entries({ ...currentView(), ...changes }).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(parts)}`;
}

export function go(changes: View): void {
  location.hash = addressOf(changes);
}
