// Every action asks first. Its dialog is drawn once, from what was on the page, and polling does not change it.

import { refusal } from "../lib/api.js";
import { byId, h, reload } from "../lib/dom.js";
import { patch } from "../lib/patch.js";
import { viewer } from "../lib/viewer.js";

const TOAST_MILLISECONDS = 6000;

/** @typedef {{by: string | null, reason: string | null}} Note */
/**
 * @typedef {object} Asked
 * @property {string} title
 * @property {Child} content What it covers, and any fields. The first field gets the cursor.
 * @property {(note: Note, keyOf: (request: unknown) => string) => Promise<string>} act Does it, and returns what to tell
 *   the operator. `keyOf` gives an idempotency key, which is the same if the same request is sent again.
 * @property {string} [confirm] By default, the label of the button.
 * @property {boolean} [isDangerous]
 */

/** What was entered cannot be sent. */
export class Unfit extends Error {
  /** @param {string} message @param {HTMLElement} [field] */
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

let isAsking = false;

/** @param {string} text @param {Tone} tone */
export function toast(text, tone) {
  const note = h(`div.toast.${tone}`, text);
  byId("toasts").append(note);
  setTimeout(() => note.remove(), (tone === "bad" ? 3 : 1) * TOAST_MILLISECONDS);
}

/** @param {import("../lib/dom.js").Attributes} attributes */
export function input(attributes) {
  return /** @type {HTMLInputElement} */ (h("input", { autocomplete: "off", ...attributes }));
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof Unfit) return error.message;
  const { isOutage, message } = refusal(error);
  return isOutage ? `${message} It may have been done all the same: look before you try again.` : message;
}

/** Resolves once it is closed. @param {Asked} asked @param {string} label */
function ask({ title, content, act, confirm, isDangerous }, label) {
  /** @type {Map<string, string>} */
  const keys = new Map();
  /** @param {unknown} request */
  function keyOf(request) {
    const text = JSON.stringify(request);
    if (!keys.has(text)) keys.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    return String(keys.get(text));
  }
  const recorded = h("p.recorded");
  const problem = h("p.ink.bad", { role: "alert" });
  const showName = () => {
    const who = name.value.trim() ? ["as ", h("strong", name.value.trim())] : "with no name";
    patch(recorded, ["Recorded ", who, viewer.token && [", and the token ", h("strong", viewer.token)], "."]);
  };
  const name = input({ value: viewer.name, oninput: showName });
  const reason = input({ placeholder: "Optional" });
  const yes = /** @type {HTMLButtonElement} */ (h(`button.${isDangerous ? "danger" : "primary"}`, confirm ?? label));

  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");

  let isSending = false;
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    form.ariaBusy = "true";
    patch(problem, h("span.hint", "It is being sent. Closing this does not take it back."));
    patch(back, "Close");
    viewer.name = name.value.trim();
    try {
      toast(await act({ by: viewer.name || null, reason: reason.value.trim() || null }, keyOf), "good");
      dialog.close();
    } catch (error) {
      if (dialog.open) patch(problem, explain(error));
      else toast(explain(error), "bad");
      if (error instanceof Unfit) error.field?.focus();
    }
    isSending = false;
    form.ariaBusy = null;
    patch(back, "Back");
    reload();
  }

  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, title),
    content,
    h("div.pair", h("label", "Reason", reason), h("label", "Name", name)),
    recorded,
    problem,
    h("div.buttons", back, yes),
  );
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-labelledby": "question" }, form));
  showName();
  document.body.append(dialog);
  /** @type {HTMLElement} */ (form.querySelector("textarea, input:not([type=checkbox])")).autofocus = true;
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}

/**
 * A button, if the viewer's role allows it. `subject` tells it from others with the same label, for a screen reader.
 * @param {string} label @param {() => Asked | Promise<Asked>} prepare
 * @param {{role?: Role, isMain?: boolean, subject?: string}} options
 */
export function action(label, prepare, { role = "operate", isMain, subject } = {}) {
  if (!viewer.may(role)) return null;
  async function onclick() {
    if (isAsking) return;
    isAsking = true;
    const address = location.hash;
    try {
      const asked = await prepare();
      if (address === location.hash) await ask(asked, label);
    } catch (error) {
      if (address === location.hash) toast(refusal(error).message, "bad");
    }
    isAsking = false;
  }
  return h(`button.action.${isMain ? "primary" : ""}`, { type: "button", "aria-description": subject, onclick }, label);
}

/** The second click of a double one, or a key that is held, lands on whatever has come under it. @param {UIEvent} event */
function dropRepeat(event) {
  const isRepeat = event instanceof KeyboardEvent ? event.repeat && event.key === "Enter" : event.detail > 1;
  const targets = event instanceof KeyboardEvent ? "dialog, .action" : "dialog button, dialog .check, .action";
  const isBackdrop = event.target instanceof HTMLDialogElement;
  if (isRepeat && (isBackdrop || (event.target instanceof Element && event.target.closest(targets)))) {
    event.preventDefault();
    event.stopPropagation();
  }
}

for (const type of /** @type {const} */ (["mousedown", "click", "keydown"])) addEventListener(type, dropRepeat, true);
addEventListener("hashchange", () => document.querySelector("dialog")?.close());
