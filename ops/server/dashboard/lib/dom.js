// Every element is made here, and every string becomes a text node. So stored text is never markup.

const SVG_TAGS = new Set(["svg", "path", "line", "text"]);
// These would let stored text reorder or hide what an operator is about to approve.
// biome-ignore lint/suspicious/noControlCharactersInRegex: finding them is the point
const INVISIBLE = /[\u0000-\u0008\u000b\u000c\u000e-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

/** @typedef {string | number | boolean | null | undefined | Partial<CSSStyleDeclaration>} Plain */
/** @typedef {Record<string, Plain | ((event: never) => unknown)>} Attributes */

/** @param {string | number} text */
function visible(text) {
  return String(text).replace(INVISIBLE, (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {Child} child @returns {Node[]} */
export function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : new Text(visible(child))];
}

/**
 * h("td.number", {title: "…"}, "text", anotherElement). The attributes may be left out. `key` tells an element from its
 * siblings when a page is drawn again.
 * @param {string} name @param {(Attributes | Child)[]} rest
 */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = /** @type {HTMLElement} */ (
    SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag)
  );
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [key]: value });
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(key === "key" ? "data-key" : key, value === true ? "" : String(value));
  }
  for (const node of nodes(/** @type {Child[]} */ (rest))) element.append(node);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Draw the page again from what it has. */
export function redraw() {
  dispatchEvent(new Event("perdure-redraw"));
}

/** Load the page's data now, and not at the next poll. */
export function reload() {
  dispatchEvent(new Event("perdure-reload"));
}
