// The chat page. It keeps its messages in the tab, and gets an answer that is under way back after a reload.
import { readInto } from "./stream.js";

/** @import { Message, Part } from "./stream.js" */

const API = "/api/chat/front";
const [log, problem, form] = ["log", "problem", "form"].map(byId);
const [name, text] = /** @type {HTMLInputElement[]} */ (["name", "text"].map(byId));
/** @type {{ id: string, name: string, messages: Message[] }} */
let chat = JSON.parse(sessionStorage.chat ?? "null") ?? newChat("ann");

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} name */
function newChat(name) {
  return { id: crypto.randomUUID(), name, messages: [] };
}

/**
 * Strings become text nodes, so nothing that a user or a model writes is markup.
 * @param {string} tag
 * @param {object} properties
 * @param {(string | Node)[]} children
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {(label: string, onclick: () => void) => HTMLElement} */
const button = (label, onclick) => element("button", { onclick }, label);
/** @type {(...children: (string | Node)[]) => HTMLElement[]} */
const note = (...children) => [element("p", { className: "note" }, ...children)];

/**
 * @param {Part} part
 * @param {Message} message
 */
function show(part, message) {
  const { type, data, state } = part;
  if (type === "text") return [element("p", { className: "said" }, part.text)];
  if (type === "data-handoff") return note(`You are now with ${data.agent}.`);
  if (type === "data-progress") return note(data.message, element("progress", { value: data.done, max: data.total }));
  if (type === "data-waiting" && data.approvals.length) return note("A member of staff has to approve this.");
  if (state === "output-error") return note(`That did not work (${part.toolName}).`);
  if (state === "output-denied") return note("The refund was not approved.");
  if (message !== chat.messages.at(-1)) return [];
  if (type === "data-question") {
    /** @type {string[]} */
    const choices = data.choices ?? [];
    return [element("p", {}, ...choices.map((choice) => button(choice, () => say(choice))))];
  }
  if (state !== "approval-requested") return [];
  const decide = (/** @type {boolean} */ approved) => () => {
    Object.assign(part, { state: "approval-responded", approval: { ...part.approval, approved } });
    request(message);
  };
  const question = `Refund ${(part.input.cents / 100).toFixed(2)} for the ${part.input.item}?`;
  return [element("p", {}, question, button("Confirm", decide(true)), button("Decline", decide(false)))];
}

function render() {
  sessionStorage.chat = JSON.stringify(chat);
  const bubbles = chat.messages.map((message) =>
    element("article", { className: message.role }, ...message.parts.flatMap((part) => show(part, message))),
  );
  log.replaceChildren(...bubbles.filter((bubble) => bubble.hasChildNodes()));
  form.scrollIntoView({ block: "nearest" });
}

/**
 * Send the user's message, or the assistant's with the user's decisions, or with neither resume the latest answer.
 * The server knows a request that it has had before, so "Try again" is always safe.
 * @param {Message} [message]
 */
async function request(message) {
  const { id, messages } = chat;
  /** @type {Message} */
  const answer = message?.role === "assistant" ? message : { id: "", role: "assistant", parts: [] };
  const body = JSON.stringify({ id, messages: [message] });
  problem.replaceChildren();
  render();
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await (message ? fetch(API, { method: "POST", headers, body }) : fetch(`${API}/${id}/stream`));
    await readInto(response, answer, () => {
      const place = messages.findIndex((each) => each.id === answer.id);
      if (answer.id) messages[place < 0 ? messages.length : place] = answer;
      render();
    });
  } catch (error) {
    const why = error instanceof TypeError ? "The connection was lost." : /** @type {Error} */ (error).message;
    const retry = button("Try again", () => request(message));
    problem.replaceChildren(element("p", {}, `${why} `, retry));
  }
}

/** @param {string} words */
function say(words) {
  chat.messages.push({ id: crypto.randomUUID(), role: "user", parts: [{ type: "text", text: words }] });
  request(chat.messages.at(-1));
}

function logIn() {
  name.value = chat.name;
  // biome-ignore lint/suspicious/noDocumentCookie: a real login sets its cookie on the server
  document.cookie = `name=${encodeURIComponent(chat.name)}; SameSite=Strict`;
  request();
}

name.onchange = () => {
  chat = newChat(name.value.trim());
  logIn();
};
form.onsubmit = (event) => {
  event.preventDefault();
  say(text.value);
  text.value = "";
};
logIn();
