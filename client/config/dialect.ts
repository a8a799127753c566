/** The points on which agents read an `mcp.json` differently. */
export interface Dialect {
  /**
   * In `env` and `headers`. `shell`: `$NAME` is always a variable, and `$$` is `$`. `braces`: a bare `$` is just that.
   * `guess`: `$NAME` is a variable where it looks like one.
   */
  dollar: "shell" | "braces" | "guess";
  /** What the agent itself fills in in an argument. An editor's own placeholders are filled in for any agent. */
  args: { variables: boolean; home: boolean };
  /** What an unset variable stands for, outside a URL. With `unusable`, an empty one counts as unset too. */
  unset: "empty" | "error" | "unusable";
  /** When a stdio server gets the agent's whole environment. `inheritEnv` is how an entry asks, or declines. */
  inheritsEnv: "always" | "unless_declined" | "if_asked";
}

/** For an agent of which nothing is known. */
export const PLAIN: Dialect = {
  dollar: "guess",
  args: { variables: true, home: true },
  unset: "error",
  inheritsEnv: "if_asked",
};
