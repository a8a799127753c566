/** Who is asking. */
export interface Caller {
  tenant: string;
  requestId: string;
  /** The caller's trace, or else ours. */
  traceparent?: string;
  /** The caller holds a session token, and not an API key. */
  hasToken: boolean;
  /** The caller's token was minted with `share: "scope"`. */
  sharesInScope?: boolean;
  /** Stands for that token, and any other of its session, among all tenants'. */
  token?: string;
}
