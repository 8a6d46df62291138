// A value that a person types. It is text unless they choose JSON, and they see what will be stored.

import { parse } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { patch } from "../lib/patch.js";
import { input, Unfit } from "./dialog.js";

const NOTHING = "Nothing";
let fields = 0;

/** @param {unknown} stored */
function kindOf(stored) {
  if (typeof stored === "string") return "text";
  if (typeof stored === "number" || JSON.isRawJSON?.(stored)) return "a number";
  return "JSON";
}

/** @param {string} text */
function parseFinite(text) {
  JSON.parse(text, (_, part) => {
    if (Math.abs(part) === Infinity && typeof part === "number") throw new RangeError("a number is too large");
    return part;
  });
  return parse(text);
}

/**
 * With `initial` it edits that value. Otherwise it starts empty, and refuses to stay so unless "Nothing" is chosen.
 * @param {string} label @param {{initial?: unknown, startsWithNothing?: boolean}} options
 */
export function valueField(label, { initial, startsWithNothing } = {}) {
  const isNew = initial === undefined;
  // A text box would drop a carriage return.
  const first = isNew || (typeof initial === "string" && !initial.includes("\r")) ? "Text" : "JSON";
  let format = startsWithNothing ? NOTHING : first;
  const preview = h("output.preview");

  /** @returns {unknown} */
  function read() {
    if (format === NOTHING) return null;
    if (isNew && !box.value.trim()) {
      throw new Unfit(`${label} is empty. Type it, or choose ${NOTHING} to store null.`, box);
    }
    try {
      return format === "Text" ? box.value : parseFinite(box.value);
    } catch (error) {
      throw new Unfit(`${label} is not JSON (${/** @type {Error} */ (error).message}). Mend it, or choose Text.`, box);
    }
  }
  function show() {
    try {
      const stored = read();
      patch(preview, [`Stored as ${kindOf(stored)}: `, h("code", JSON.stringify(stored))]);
    } catch (error) {
      patch(preview, box.value.trim() ? /** @type {Error} */ (error).message : "Nothing is typed yet.");
    }
  }
  /** @param {string} chosen */
  function choose(chosen) {
    format = chosen;
    for (const radio of radios) radio.checked = radio.value === chosen;
    show();
  }
  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.form?.requestSubmit();
  }

  const oninput = () => choose(format === NOTHING ? "Text" : format);
  const box = /** @type {HTMLTextAreaElement} */ (h("textarea", { rows: 1, spellcheck: "false", oninput, onkeydown }));
  box.value = isNew ? "" : first === "Text" ? String(initial) : JSON.stringify(initial, null, 2);
  const before = box.value;
  const name = `format-${fields++}`;
  const radios = ["Text", "JSON", ...(isNew ? [NOTHING] : [])].map((value) =>
    input({ type: "radio", name, value, onchange: () => choose(value) }),
  );
  choose(format);
  const formats = radios.map((radio) => h("label.check", radio, radio.value));
  return {
    element: h(
      "div.field",
      h("label", label, box),
      h("div.formats", { role: "radiogroup", "aria-label": "Format" }, formats),
      preview,
    ),
    read,
    isChanged: () => box.value !== before || format !== first,
  };
}

/** @param {string} label @param {string[]} choices */
export function choiceField(label, choices) {
  const name = `choice-${fields++}`;
  const radios = choices.map(() => input({ type: "radio", name }));
  return {
    element: h(
      "fieldset",
      h("legend", label),
      radios.map((radio, at) => h("label.check", radio, choices[at])),
    ),
    read() {
      const at = radios.findIndex((radio) => radio.checked);
      if (at < 0) throw new Unfit("Choose one of the answers.", radios[0]);
      return choices[at];
    },
  };
}
