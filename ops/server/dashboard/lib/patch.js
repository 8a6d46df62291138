// Make an element's content match a fresh drawing by changing only what differs. What stays keeps its focus, its
// selection and its scroll position.

import { nodes } from "./dom.js";

const HANDLERS = /** @type {const} */ (["onclick", "onsubmit", "oninput", "onchange", "onpointermove"]);
// The attribute is only the default of these, and what the user has entered stands until it changes.
const ENTERED = new Set(["value", "checked", "selected"]);
const NEAR_THE_END = 8;

/** @param {Element} parent @param {Child} content */
export function patch(parent, content) {
  const before = keyed([...parent.childNodes]);
  const wanted = keyed(nodes(content));
  for (const [key, node] of before) if (!wanted.has(key)) parent.removeChild(node);
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const kept = before.get(key);
    if (!kept) {
      parent.insertBefore(fresh, next);
      if (fresh instanceof Element) for (const box of [fresh, ...fresh.querySelectorAll(".follow")]) scrollToEnd(box);
      continue;
    }
    if (kept === next) next = kept.nextSibling;
    else (parent.moveBefore ?? parent.insertBefore).call(parent, kept, next);
    if (kept instanceof Text) patchText(kept, fresh.nodeValue ?? "");
    else patchElement(/** @type {HTMLElement} */ (kept), /** @type {HTMLElement} */ (fresh));
  }
}

/** Whether the user has selected something in it. @param {Element} element */
export function holdsSelection(element) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.containsNode(element, true));
}

/** Those with no key of their own are told apart by their tag, their first class and their order. @param {Node[]} all */
function keyed(all) {
  /** @type {Map<string, Node>} */
  const found = new Map();
  /** @type {Map<string, number>} */
  const seen = new Map();
  for (const node of all) {
    const own = node instanceof Element ? (node.getAttribute("data-key") ?? `.${node.classList[0]}`) : "";
    const key = `${node.nodeName} ${own}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    found.set(`${seen.get(key)} ${key}`, node);
  }
  return found;
}

/** @param {Text} node @param {string} text */
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  let [start, end] = [0, 0];
  const shared = Math.min(old.length, text.length);
  while (start < shared && old[start] === text[start]) start++;
  while (end < shared - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

/** @param {HTMLElement} kept @param {HTMLElement} fresh */
function patchElement(kept, fresh) {
  for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === kept.getAttribute(name) || name === "open") continue;
    // The Content-Security-Policy refuses a style as an attribute.
    if (name === "style") kept.style.cssText = fresh.style.cssText;
    else if (value === null) kept.removeAttribute(name);
    else kept.setAttribute(name, value);
    if (ENTERED.has(name)) Object.assign(kept, { [name]: name === "value" ? (value ?? "") : value !== null });
  }
  for (const name of HANDLERS) if (kept[name] !== fresh[name]) Object.assign(kept, { [name]: fresh[name] });
  const follows =
    kept.classList.contains("follow") &&
    kept.scrollHeight - kept.scrollTop - kept.clientHeight < NEAR_THE_END &&
    !holdsSelection(kept) &&
    !kept.querySelector(":focus-visible");
  // The browser keeps the place only if the box is not at its top, which is where earlier messages are asked for.
  const anchor = !follows && kept.classList.contains("follow") ? firstInView(kept) : undefined;
  const top = anchor?.getBoundingClientRect().top ?? 0;
  patch(kept, [...fresh.childNodes]);
  if (follows) scrollToEnd(kept);
  else if (anchor?.isConnected) kept.scrollTop += anchor.getBoundingClientRect().top - top;
}

/** @param {Element} box */
function firstInView(box) {
  const { top } = box.getBoundingClientRect();
  return [...box.querySelectorAll("li[data-key]")].find((item) => item.getBoundingClientRect().bottom > top);
}

/** @param {Element} box */
function scrollToEnd(box) {
  if (box.classList.contains("follow")) box.scrollTop = box.scrollHeight;
}
