export const CREDENTIAL_HEADERS = ["authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"];

/** These headers say nothing of who is asking. `baggage` is not among them: it often carries a user's id. */
export const ANONYMOUS_HEADERS = ["traceparent", "tracestate", "x-request-id"];
export const TRACE_HEADERS = [...ANONYMOUS_HEADERS, "baggage"];

export const HEADER_NAME = /^[!#$%&'*+.^_`|~0-9A-Za-z-]+$/;
export const HEADER_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/;
