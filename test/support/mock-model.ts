// An OpenAI-style model that notes what it is offered, and calls the tools that it is told to.
import { serveHttp, textOf } from "./net.ts";

export async function mockModel() {
  const model = {
    prompts: [],
    /** Each is a tool's name, or that and its arguments. */
    calls: [],
    nextCall: (_prompt) => model.calls.shift(),
    onPrompt: undefined,
    url: "",
  };
  model.url = await serveHttp(async (request, response) => {
    const { tools = [], messages, stream } = JSON.parse(await textOf(request));
    const of = (role) => messages.filter((each) => each.role === role).map(({ content }) => JSON.stringify(content));
    const prompt = {
      at: performance.now(),
      tools,
      names: tools.map((each) => each.function.name),
      results: of("tool"),
      system: messages[0].content,
      said: of("user").length,
      lastSaid: of("user").at(-1),
    };
    response.writeHead(200, { "content-type": stream ? "text/event-stream" : "application/json" });
    model.prompts.push(prompt);
    prompt.noted = await model.onPrompt?.(response);

    const [name, args = {}] = [model.nextCall(prompt)].flat();
    const call = { index: 0, id: `c${model.prompts.length}`, type: "function" };
    const message = name
      ? { role: "assistant", tool_calls: [{ ...call, function: { name, arguments: JSON.stringify(args) } }] }
      : { role: "assistant", content: "done" };
    const choice = { index: 0, [stream ? "delta" : "message"]: message, finish_reason: name ? "tool_calls" : "stop" };
    const body = JSON.stringify({ choices: [choice] });
    response.end(stream ? `data: ${body}\n\ndata: [DONE]\n\n` : body);
  });
  return model;
}
