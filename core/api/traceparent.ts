/** Version 00 of W3C Trace Context. A later version has the same start, and may go on after a dash. */
const TRACEPARENT = /^(?!ff)([\da-f]{2})-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(-.*)?$/;

export const REQUEST_ID = /^[\w.:=/+-]{1,128}$/;

/** The header in the form in which it is passed on. One that is not valid is ignored, as the standard says. */
export function traceparentOf(header: unknown): string | undefined {
  const [, version, traceId, spanId, flags, more] =
    (typeof header === "string" && TRACEPARENT.exec(header.trim())) || [];
  return version === undefined || (version === "00" && more) ? undefined : `00-${traceId}-${spanId}-${flags}`;
}

/** A `traceparent` that the server's own headers have stands. */
export function withTraceparent(
  headers: Record<string, string>,
  traceparent: string | undefined,
): Record<string, string> {
  const hasOwn = Object.keys(headers).some((name) => name.toLowerCase() === "traceparent");
  return traceparent === undefined || hasOwn ? headers : { ...headers, traceparent };
}
