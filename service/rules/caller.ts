/** Who is asking. */
export interface Caller {
  tenant: string;
  requestId: string;
  /** Of the caller's trace, or else of ours. */
  traceparent?: string;
  /** Holds a session token. */
  confined: boolean;
  /** Its token was minted with `share: "scope"`. */
  sharesInScope?: boolean;
  /** Stands for that token, and any other of its session, among all tenants'. */
  token?: string;
}
