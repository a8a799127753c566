import { randomUUID } from "node:crypto";
import { isObject, type JsonObject } from "../../service/core/json.ts";
import { RpcError } from "../../service/preflight/errors.ts";

// A legacy server sends the client requests of its own. A modern one answers `input_required`, and is asked again.

const MOST_ROUNDS = 16;

/** For a legacy client and a modern server: puts the server's questions to the client, until there is a result. */
export async function withInput(
  send: (more: JsonObject) => Promise<JsonObject>,
  askClient: (method: string, params: unknown) => Promise<JsonObject>,
): Promise<JsonObject> {
  let result = await send({});
  for (let round = 0; result.resultType === "input_required" && round < MOST_ROUNDS; round++) {
    const questions = Object.entries(isObject(result.inputRequests) ? result.inputRequests : {});
    const answers = await Promise.all(
      questions.map(async ([key, question]) => {
        const { method, params } = question as JsonObject;
        return [key, await askClient(String(method), params)];
      }),
    );
    result = await send({ inputResponses: Object.fromEntries(answers), requestState: result.requestState });
  }
  return result;
}

interface Question {
  method: string;
  params: unknown;
  answer(result: unknown): void;
}

/** For a modern client and a legacy server: the server's call stays open while the client is asked, and asks again. */
export class OpenCalls {
  readonly #parked = new Map<string, { result: Promise<JsonObject>; question: Question }>();
  readonly #waiting = new Set<(question: Question) => void>();

  /** Gives false if no call is under way that could carry the question. */
  put(question: Question): boolean {
    const [carrier] = this.#waiting;
    carrier?.(question);
    return carrier !== undefined;
  }

  /** Whether a request answers a question, and so resumes a call. */
  has(params: JsonObject | undefined): boolean {
    return this.#parked.has(String(params?.requestState));
  }

  /** Starts a call, or resumes the one that `params` answers. */
  async run(params: JsonObject | undefined, start: () => Promise<JsonObject>): Promise<JsonObject> {
    const earlier = this.#parked.get(String(params?.requestState));
    this.#parked.delete(String(params?.requestState));
    if (!earlier && params?.requestState !== undefined)
      throw new RpcError({ code: -32602, message: "This requestState has been used, or is of no call." });
    const result = earlier?.result ?? start();
    let carrier = (_: Question): void => {};
    const asked = new Promise<JsonObject>((resolve) => {
      carrier = (question) => {
        const requestState = randomUUID();
        this.#waiting.delete(carrier);
        this.#parked.set(requestState, { result, question });
        resolve({
          resultType: "input_required",
          requestState,
          inputRequests: { q: { method: question.method, params: question.params } },
        });
      };
    });
    this.#waiting.add(carrier);
    earlier?.question.answer(isObject(params?.inputResponses) ? params.inputResponses.q : undefined);
    return Promise.race([result, asked]).finally(() => this.#waiting.delete(carrier));
  }
}
