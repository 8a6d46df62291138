// Every element is made here, and every string becomes a text node. So stored text is never markup.

const SVG_TAGS = new Set(["svg", "path", "line", "text", "rect", "circle"]);
// These would let stored text reorder or hide what an operator is about to approve.
const INVISIBLE = /[\u0000-\u0008\u000b\u000c\u000e-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

function visible(text) {
  return String(text).replace(INVISIBLE, (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : visible(child)));
}

// h("td.number", {title: "…"}, "text", anotherElement). The attributes may be left out.
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...nodes(rest));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

// A part of a page that is drawn again only when its data changes, so that selections and focus survive polling.
export function region(name = "div") {
  const element = h(name);
  const toggled = new Map();
  let shown;
  element.addEventListener("click", ({ target }) => {
    const details = target.closest("summary")?.parentElement;
    if (details && !target.closest("a, button")) toggled.set(details.dataset.key, !details.open);
  });
  element.show = (data, draw) => {
    const latest = JSON.stringify(data);
    if (latest === shown) return;
    shown = latest;
    fill(element, draw(data));
    for (const details of element.querySelectorAll("details[data-key]")) {
      details.open = toggled.get(details.dataset.key) ?? details.open;
    }
  };
  return element;
}
