/** The points on which agents read an `mcp.json` differently. */
export interface Dialect {
  /** Whether `$$` stands for `$`, and `$NAME` is a variable even in the middle of a word. */
  shellVariables: boolean;
  /** When a stdio server gets the agent's whole environment. `inheritEnv` is how an entry asks, or declines. */
  inheritsEnv: "always" | "unless_declined" | "if_asked";
}

/** For an agent of which nothing is known. */
export const PLAIN: Dialect = { shellVariables: true, inheritsEnv: "if_asked" };
