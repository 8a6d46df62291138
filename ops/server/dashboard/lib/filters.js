// A form whose fields are the values in the page's address.

import { h } from "./dom.js";
import { link } from "./widgets.js";

/** @param {string} page @param {Values} values */
export function filtersOf(page, values) {
  /** @param {Event & {target: HTMLSelectElement}} event */
  const onchange = ({ target }) => target.form?.requestSubmit();
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function onsubmit(event) {
    event.preventDefault();
    // What came with a link is kept as it is, spaces and all.
    const given = [...new FormData(event.currentTarget)].map(([name, text]) => [
      name,
      text === values[name] ? text : String(text).trim(),
    ]);
    location.hash = link(page, Object.fromEntries(given));
  }
  return {
    /** @param {string} name @param {string} label */
    text: (name, label) => h("label", { key: name }, label, h("input", { name, value: values[name] })),
    /** @param {string} name @param {string} label @param {string[][]} options Each is a value and its text. */
    choice(name, label, options) {
      const listed = options.map(([value, text]) =>
        h("option", { value, selected: value === (values[name] ?? "") }, text),
      );
      return h("label", { key: name }, label, h("select", { name, onchange }, listed));
    },
    /** @param {Child[]} fields */
    form: (...fields) => h("form.filters", { onsubmit }, fields, h("button", "Filter")),
  };
}
