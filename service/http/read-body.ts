import { isUtf8 } from "node:buffer";
import type { IncomingMessage } from "node:http";
import type { Readable, Transform } from "node:stream";
import { createBrotliDecompress, createGunzip, createInflate } from "node:zlib";
import { LIMITS } from "../../core/api/limits.ts";
import { type Excess, JsonMeter } from "../../core/text/json-meter.ts";
import { Refusal } from "./problem.ts";

export interface BodyLimits {
  bytes: number;
  depth: number;
  ms: number;
  /** Asked for each chunk of a body that does not come with its headers, by its size. */
  admits?(bytes: number): boolean;
}

export const REQUEST: BodyLimits = { bytes: LIMITS.requestBytes, depth: LIMITS.depth, ms: 10_000 };
/** An upload's listings stand three levels down, and may each be as deep as a request. */
export const UPLOAD: BodyLimits = { bytes: LIMITS.uploadBytes, depth: LIMITS.depth + 3, ms: 30_000 };

const DECODERS = new Map<string, () => Transform>([
  ["gzip", createGunzip],
  ["deflate", createInflate],
  ["br", createBrotliDecompress],
]);

/** Every limit is enforced while reading, so nothing past one is held or parsed. */
export async function readBody(request: IncomingMessage, limits: BodyLimits): Promise<Buffer> {
  const source = decoded(request, limits);
  const gauge = new JsonMeter(limits.bytes, limits.depth).body();
  // A small body comes with its headers and is there a tick later, so it needs no timer or listeners.
  await undefined;
  const isThere = source === request && request.readableLength === Number(request.headers["content-length"]);
  if (!isThere) return collected(request, source, gauge, limits);
  const bytes = request.read() as Buffer;
  const excess = gauge(bytes);
  if (excess) throw tooMuch(excess, limits);
  return bytes;
}

function collected(
  request: IncomingMessage,
  source: Readable,
  gauge: (chunk: Buffer) => Excess | undefined,
  limits: BodyLimits,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    const timer = setTimeout(() => {
      refuse(new Refusal(408, "request_timeout", `The body did not arrive within ${limits.ms / 1000} s.`));
    }, limits.ms);

    function refuse(refusal: Refusal): void {
      clearTimeout(timer);
      chunks.length = 0;
      source.removeAllListeners("data").removeAllListeners("end");
      if (source !== request) source.destroy();
      request.unpipe().resume();
      reject(refusal);
    }
    source.on("data", (chunk: Buffer) => {
      const excess = gauge(chunk);
      if (excess) refuse(tooMuch(excess, limits));
      else if (limits.admits?.(chunk.length) === false)
        refuse(new Refusal(503, "overloaded", "The service is reading too many large listings. Try again."));
      else {
        chunks.push(chunk);
        // Node would read and meter 2 MiB at a stretch, while warm plans wait.
        source.pause();
        setImmediate(() => source.resume());
      }
    });
    source.on("error", () =>
      refuse(new Refusal(400, "invalid_body", "The body is cut off, or not in its Content-Encoding.")),
    );
    source.on("end", () => {
      clearTimeout(timer);
      resolve(Buffer.concat(chunks.splice(0)));
    });
  });
}

export function parseBody(bytes: Buffer): unknown {
  // Strict, since two scopes that differ only in broken bytes must not become one.
  const text = isUtf8(bytes) ? bytes.toString() : "";
  try {
    return JSON.parse(text.startsWith("\uFEFF") ? text.slice(1) : text);
  } catch (error) {
    // Only the position: the parser's message quotes the body.
    const place = /position (\d+)/.exec(String(error))?.[1];
    throw new Refusal(400, "invalid_json", `The body is not JSON in UTF-8${place ? `, at character ${place}` : ""}.`);
  }
}

function decoded(request: IncomingMessage, limits: BodyLimits): Readable {
  const { "content-type": type, "content-length": length, "content-encoding": encoding = "identity" } = request.headers;
  if (Number(length) > limits.bytes) throw tooMuch("bytes", limits);
  if (Number(length) === 0) throw new Refusal(400, "invalid_json", "The request has no body.");
  // This also keeps web pages out: they cannot send JSON to another origin without asking first.
  if (!/^application\/([\w.-]+\+)?json\s*(;|$)/i.test(type ?? "")) {
    throw new Refusal(415, "unsupported_media_type", "Send the body with Content-Type: application/json.");
  }
  if (encoding === "identity") return request;
  const decoder = DECODERS.get(encoding.toLowerCase());
  if (!decoder) throw new Refusal(415, "unsupported_media_type", "Content-Encoding must be gzip, deflate or br.");
  return request.pipe(decoder());
}

function tooMuch(excess: Excess, limits: BodyLimits): Refusal {
  if (excess === "depth") return new Refusal(400, "too_deep", `The body nests deeper than ${LIMITS.depth} levels.`);
  const limit = excess === "bytes" ? `${limits.bytes / 2 ** 20} MiB` : `${LIMITS.jsonValues} JSON values`;
  return new Refusal(413, "too_large", `The body is larger than ${limit}.`);
}
