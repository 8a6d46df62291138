// The real clients, driven by a test: one JSON command on each line of input, and one reply on each line of output.
import { createInterface } from "node:readline";
import { HttpAgent, type Message, type ResumeEntry } from "@ag-ui/client";
import { Chat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  type UIMessage,
  validateUIMessages,
} from "ai";

type Settings = { protocol: "chat" | "ag-ui"; url: string; id: string; headers: Record<string, string> };
type Attachment = { mediaType: string; filename: string; base64: string };
/** What a page would show, in the same terms for both protocols. */
type View = {
  busy: boolean;
  error: string | null;
  said: [role: string, text: string][];
  thinking: string;
  calls: { name: string; input: unknown; output: unknown }[];
  requests: { id: string; name: string; input: unknown }[];
  data: [kind: string, data: unknown][];
};

const warnings: string[] = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // the AG-UI client also prints the errors that it throws

/** `useChat` wraps this `Chat`, and adds only React's rendering. */
class AiSdk {
  chat: Chat<UIMessage>;
  pending = 0;

  constructor({ url, id, headers }: Settings) {
    this.chat = new Chat({
      id,
      transport: new DefaultChatTransport({ api: url, headers }),
      sendAutomaticallyWhen: (chat) =>
        lastAssistantMessageIsCompleteWithApprovalResponses(chat) || lastAssistantMessageIsCompleteWithToolCalls(chat),
    });
  }

  start(work: PromiseLike<void>) {
    this.pending++;
    work.then(() => this.pending--);
  }

  send(text: string, attachments: Attachment[] = []) {
    const files = attachments.map(({ base64, ...file }) => ({
      type: "file" as const,
      url: `data:${file.mediaType};base64,${base64}`,
      ...file,
    }));
    this.start(this.chat.sendMessage({ text, files }));
  }

  async reply(replies: Record<string, boolean | string>) {
    for (const [id, reply] of Object.entries(replies)) {
      if (typeof reply === "boolean") await this.chat.addToolApprovalResponse({ id, approved: reply });
      else await this.chat.addToolOutput({ tool: "ask_user", toolCallId: id, output: reply });
    }
    await new Promise(setImmediate); // the request that follows is not awaited
  }

  reconnect() {
    this.start(this.chat.resumeStream());
  }

  resend() {
    this.start(this.chat.sendMessage());
  }

  regenerate() {
    this.start(this.chat.regenerate());
  }

  edit(text: string) {
    this.start(this.chat.sendMessage({ text, messageId: this.chat.messages[0].id }));
  }

  async stop() {
    await this.chat.stop();
  }

  async view(): Promise<View> {
    const { messages, status, error } = this.chat;
    const busy = this.pending > 0 || status === "submitted" || status === "streaming";
    if (!busy && !error && messages.length) await validateUIMessages({ messages });
    const parts = messages.flatMap((message) => message.parts);
    const tools = parts.filter(isToolUIPart);
    const outcomes = { "output-denied": "The call was not approved." } as Record<string, string>;
    return {
      busy,
      error: error?.message ?? null,
      said: messages.flatMap(({ role, parts }) =>
        parts.flatMap((part) => (part.type === "text" ? [[role, part.text] as [string, string]] : [])),
      ),
      thinking: parts.map((part) => (part.type === "reasoning" ? part.text : "")).join(""),
      calls: tools
        .filter((part) => getToolName(part) !== "ask_user")
        .map((part) => ({
          name: getToolName(part),
          input: part.input,
          output: part.output ?? part.errorText ?? outcomes[part.state] ?? null,
        })),
      requests: (messages.at(-1)?.parts ?? [])
        .filter(isToolUIPart)
        .filter(
          ({ state, providerExecuted }) => state === (providerExecuted ? "approval-requested" : "input-available"),
        )
        .map((part) => ({ id: part.approval?.id ?? part.toolCallId, name: getToolName(part), input: part.input })),
      data: parts.flatMap((part) => ("data" in part ? [[part.type.slice(5), part.data] as [string, unknown]] : [])),
    };
  }
}

class AgUi {
  agent: HttpAgent;
  pending = 0;
  error: string | null = null;
  result: unknown;
  resume: ResumeEntry[] | undefined;

  constructor({ url, id, headers }: Settings) {
    this.agent = new HttpAgent({ url, threadId: id, headers });
  }

  run() {
    this.pending++;
    this.error = null;
    const onRunErrorEvent = ({ event }: { event: { message: string } }) => {
      this.error = event.message;
    };
    this.agent
      .runAgent({ resume: this.agent.pendingInterrupts.length ? this.resume : undefined }, { onRunErrorEvent })
      .then(({ result }) => {
        this.result = result;
      })
      .catch((error: Error) => {
        this.error = error.message;
      })
      .finally(() => this.pending--);
  }

  send(text: string, attachments: Attachment[] = []) {
    const files = attachments.map(({ mediaType, filename, base64 }) => ({
      type: "document" as const,
      source: { type: "data" as const, value: base64, mimeType: mediaType },
      metadata: { filename },
    }));
    const content = files.length ? [...files, { type: "text" as const, text }] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    this.resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    this.run();
  }

  reply(replies: Record<string, boolean | string>) {
    this.resume = Object.entries(replies).map(([interruptId, reply]) => ({
      interruptId,
      status: "resolved",
      payload: typeof reply === "boolean" ? { approved: reply } : reply,
    }));
    this.run();
  }

  reconnect() {
    this.run();
  }

  resend() {
    this.run();
  }

  edit(content: string) {
    this.agent.setMessages([{ id: this.agent.messages[0].id, role: "user", content }]);
    this.run();
  }

  stop() {
    this.agent.abortRun();
  }

  view(): View {
    const { messages, pendingInterrupts } = this.agent;
    const textOf = ({ content }: Message) =>
      Array.isArray(content) ? content.map((part) => (part.type === "text" ? part.text : "")).join("") : `${content}`;
    const calls = messages
      .flatMap((message) => (message.role === "assistant" && message.toolCalls) || [])
      .map(({ id, function: { name, arguments: input } }) => {
        const result = messages.find((message) => message.role === "tool" && message.toolCallId === id);
        return { id, name, input: JSON.parse(input), output: result?.content ?? null };
      });
    const data: View["data"] = messages.flatMap((each) =>
      each.role === "activity" ? [[each.activityType, each.content] as [string, unknown]] : [],
    );
    return {
      busy: this.pending > 0,
      error: this.error,
      said: messages
        .filter(({ role, content }) => (role === "user" || role === "assistant") && content)
        .map((message) => [message.role, textOf(message)]),
      thinking: messages.map((message) => (message.role === "reasoning" ? message.content : "")).join(""),
      calls: calls.map(({ id: _, ...call }) => call),
      requests: pendingInterrupts.map(({ id, toolCallId, message, responseSchema }) => {
        const call = calls.find((each) => each.id === toolCallId);
        const question = { question: message, choices: responseSchema?.enum ?? null };
        return { id, name: call?.name ?? "ask_user", input: call?.input ?? question };
      }),
      data: this.result === undefined ? data : [...data, ["result", this.result]],
    };
  }
}

const pages: (AiSdk | AgUi)[] = [];
for await (const line of createInterface({ input: process.stdin })) {
  const [page, method, ...given] = JSON.parse(line);
  try {
    const value =
      method === "open"
        ? pages.push(new (given[0].protocol === "chat" ? AiSdk : AgUi)(given[0])) - 1
        : await Reflect.apply(Reflect.get(pages[page], method), pages[page], given);
    console.log(JSON.stringify({ value: value ?? null, faults: warnings.splice(0) }));
  } catch (error) {
    console.log(JSON.stringify({ value: null, faults: [`${error}`.slice(0, 3000)] }));
  }
}
