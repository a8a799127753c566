// A mock model that speaks the APIs of Claude Code, Codex and Gemini CLI. It notes the MCP tools that it is told of, and
// calls those that it is told to.
import { serveHttp, textOf } from "../support/net.ts";

const events = (list) =>
  list.map((event) => `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`).join("");

const APIS = {
  // MCP tools may be deferred, and their names are then in the messages.
  messages: {
    read: ({ tools = [], messages }) => ({
      names:
        JSON.stringify([
          tools.map(({ name }) => name),
          messages
            .filter(({ role }) => role !== "assistant")
            .flatMap(({ content }) => content)
            .filter(({ type }) => type !== "tool_result"),
        ]).match(/mcp__\w+__\w+/g) ?? [],
      results: messages
        .flatMap(({ content }) => content)
        .filter(({ type }) => type === "tool_result")
        .map(({ content }) => JSON.stringify(content)),
    }),
    answer(id, name, input) {
      const block = name ? { type: "tool_use", id, name, input: {} } : { type: "text", text: "" };
      const delta = name
        ? { type: "input_json_delta", partial_json: JSON.stringify(input) }
        : { type: "text_delta", text: "done" };
      const usage = { input_tokens: 1, output_tokens: 1 };
      return [
        {
          type: "message_start",
          message: { id: `msg_${id}`, type: "message", role: "assistant", model: "m", content: [], usage },
        },
        { type: "content_block_start", index: 0, content_block: block },
        { type: "content_block_delta", index: 0, delta },
        { type: "content_block_stop", index: 0 },
        { type: "message_delta", delta: { stop_reason: name ? "tool_use" : "end_turn" }, usage },
        { type: "message_stop" },
      ];
    },
  },
  responses: {
    read: ({ tools = [], input }) => ({
      names: tools.flatMap(({ name, tools: inner }) =>
        name?.startsWith("mcp__") ? inner.map((each) => `${name}__${each.name}`) : [],
      ),
      results: input
        .filter(({ type }) => type === "function_call_output")
        .map(({ output }) => JSON.stringify(output).replace(/Wall time: [\d.]+/, "")),
    }),
    answer(id, name, input) {
      const [, namespace, own = name] = /^(mcp__.+?)__(.+)$/.exec(name) ?? [];
      const item = name
        ? { type: "function_call", call_id: id, namespace, name: own, arguments: JSON.stringify(input) }
        : { type: "message", role: "assistant", content: [{ type: "output_text", text: "done" }] };
      return [
        { type: "response.created", response: { id } },
        { type: "response.output_item.done", item },
        { type: "response.completed", response: { id } },
      ];
    },
  },
  streamGenerateContent: {
    read: ({ tools = [], contents }) => ({
      names: tools
        .flatMap(({ functionDeclarations = [] }) => functionDeclarations.map(({ name }) => name))
        .filter((name) => name.startsWith("mcp_")),
      results: contents
        .flatMap(({ parts }) => parts)
        .flatMap(({ functionResponse }) => (functionResponse ? JSON.stringify(functionResponse.response) : [])),
    }),
    answer: (_, name, args) => [
      {
        candidates: [
          {
            content: { role: "model", parts: [name ? { functionCall: { name, args } } : { text: "done" }] },
            finishReason: "STOP",
          },
        ],
      },
    ],
  },
};

export async function agentModel() {
  let count = 0;
  /** Each of `calls` is a tool's name, or that and its arguments. */
  const model = { prompts: [], calls: [], onPrompt: undefined, url: "" };
  model.url = await serveHttp(async (request, response) => {
    const api = APIS[/(\w+)(\?|$)/.exec(request.url)?.[1]];
    if (!api || request.method !== "POST") return void response.writeHead(404).end();
    const body = JSON.parse(await textOf(request));
    const { names, results } = api.read(body);
    const prompt = { at: performance.now(), names: [...new Set(names)].sort(), results, body };
    model.prompts.push(prompt);
    prompt.noted = await model.onPrompt?.();
    const [name, input = {}] = [model.calls.shift()].flat();
    response
      .writeHead(200, { "content-type": "text/event-stream" })
      .end(events(api.answer(`call_${count++}`, name, input)));
  });
  return model;
}
