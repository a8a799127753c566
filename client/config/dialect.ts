/** The points on which agents read an `mcp.json` differently. */
export interface Dialect {
  /**
   * In `env` and `headers`. `shell`: `$NAME` is always a variable, and `$$` is `$`. `braces`: a bare `$` is just that.
   * `guess`: `$NAME` is a variable where it looks like one. `none`: all is filled in already, in every field.
   */
  dollar: "shell" | "braces" | "guess" | "none";
  /** What the agent itself fills in in an argument. An editor's own placeholders are filled in for any agent. */
  args: { variables: boolean; home: boolean };
  /** What an unset variable stands for, outside a URL. With `unusable`, an empty one counts as unset too. */
  unset: "empty" | "error" | "unusable";
  /** When a stdio server gets the agent's whole environment. `inheritEnv` is how an entry asks, or declines. */
  inheritsEnv: "always" | "unless_declined" | "if_asked";
  /** The variables that it gets in any case, where those are not the MCP SDK's. */
  basicVariables?: RegExp;
  /** The file may be any client's, and the agent does not know the filters that are in it. */
  isAnyClients?: true;
}

/** For an agent of which nothing is known. */
export const PLAIN: Dialect = {
  dollar: "guess",
  args: { variables: true, home: true },
  unset: "error",
  inheritsEnv: "if_asked",
  isAnyClients: true,
};
