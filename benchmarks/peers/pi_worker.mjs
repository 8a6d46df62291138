// Each request is a new conversation, in which model steps and tool steps take turns.
import { createServer } from "node:http";
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { createModels } from "@earendil-works/pi-ai/models";
import { fauxAssistantMessage, fauxProvider, fauxText, fauxToolCall } from "@earendil-works/pi-ai/providers/faux";
import { createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { openNodeSqliteStorage } from "@earendil-works/pi-durable/storage/sqlite/node";

const [host, port, steps, text] = process.argv.slice(2);
const turns = steps / 2;

// One chunk for each reply, since no other peer's steps stream.
const fake = fauxProvider({ tokenSize: { min: text.length, max: text.length } });
const models = createModels();
models.setProvider(fake.provider);
const agent = { model: { provider: fake.getModel().provider, modelId: fake.getModel().id } };

function reply({ messages }) {
  const last = messages.filter(({ role }) => role === "toolResult").length === turns - 1;
  return fauxAssistantMessage([fauxText(text), fauxToolCall("step", { last })], { stopReason: "toolUse" });
}

const step = defineTool({
  name: "step",
  description: "Does nothing",
  parameters: { type: "object", properties: { last: { type: "boolean" } } },
  // The last tool ends the run, which would otherwise take one more model step.
  execute: async ({ last }) => ({ output: [{ type: "text", text }], ...(last && { control: { terminate: true } }) }),
});
const registry = createRegistry();
registry.install(defineExtension({ name: "bench", tools: [step] }));
const harness = await Harness.open(await openNodeSqliteStorage("pi.sqlite"), { models, registry }, context);

async function run() {
  fake.appendResponses(Array(turns).fill(reply));
  const conversation = await harness.createConversation({ ownership: { kind: "ownerless" }, agent }, context);
  const submission = await conversation.submit({ type: "input", content: "Go" }, context);
  const outcome = await submission.wait(context);
  if (outcome.status !== "done") return outcome;
  // Counted from the transcript, so that only steps that were committed count.
  const { messages } = await conversation.context(context);
  return messages
    .filter(({ role, isError }) => (role === "assistant" || role === "toolResult") && !isError)
    .flatMap(({ content }) => content)
    .reduce((total, block) => total + (block.text?.length ?? 0), 0);
}

// Its event loop is busy for seconds at a time, and an idle timeout would then cut requests that have just come.
createServer({ keepAliveTimeout: 0 }, async (_request, response) => {
  response.setHeader("content-type", "application/json").end(JSON.stringify(await run()));
}).listen(Number(port), host);
