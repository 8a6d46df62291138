// A small reader of the AI SDK's UI message stream, so that this page needs no build. With React, use `useChat`.

/** @typedef {{ type: string, [field: string]: any }} Part */
/** @typedef {{ id: string, role: "user" | "assistant", parts: Part[] }} Message */

/**
 * Apply a response's chunks to the assistant's message, and call `changed` after each batch.
 * @param {Response} response
 * @param {Message} message
 * @param {() => void} changed
 */
export async function readInto(response, message, changed) {
  if (response.status === 204) return;
  if (!response.ok || !response.body) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.error?.message ?? refusal.detail ?? `The server answered with ${response.status}.`);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    const chunks = lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice(6)));
    for (const chunk of chunks) apply(chunk, message);
    changed();
    const last = chunks.at(-1);
    if (last?.type === "error") throw new Error(last.errorText);
    if (last?.type === "finish") return;
  }
  throw new TypeError("The stream was cut.");
}

/**
 * @param {Part} chunk
 * @param {Message} message
 */
function apply(chunk, message) {
  const { parts } = message;
  const { type, toolCallId } = chunk;
  const call = parts.find((part) => toolCallId && part.toolCallId === toolCallId);
  const text = parts.findLast((part) => part.type === "text");
  if (type === "start") message.id = chunk.messageId;
  else if (type === "start-step") parts.push({ type: "step-start" });
  // A worker died in mid-answer, and the next one says something else.
  else if (type === "reset-step") parts.length = parts.findLastIndex((part) => part.type === "step-start") + 1;
  else if (type === "text-start") parts.push({ ...chunk, type: "text", text: "", state: "streaming" });
  else if (type === "text-delta" && text) text.text += chunk.delta;
  else if (type === "text-end" && text) text.state = "done";
  else if (type === "tool-input-available") parts.push({ ...chunk, type: "tool", state: "input-available" });
  else if (type === "tool-approval-request" && call) {
    Object.assign(call, { state: "approval-requested", approval: { id: chunk.approvalId } });
  } else if (type.startsWith("tool-output-") && call) call.state = type.slice("tool-".length);
  else if (type.startsWith("data-")) {
    const earlier = parts.find((part) => part.type === type && part.id === chunk.id);
    if (earlier) earlier.data = chunk.data;
    else parts.push(chunk);
  }
}
