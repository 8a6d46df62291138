// A session's files, and their changes since the seed.

import { get, getBytes, refusal, within } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { card, control, value } from "../lib/widgets.js";
import { download, isPicture, storedFile } from "./files.js";

const FILES_A_PAGE = 100;
const LARGEST_SHOWN = 1024 * 1024;
const DIFF_LINES = 3000;

/** @typedef {{path: string, kind: string, size: number, target: string | null}} FileInfo */

/** @param {string} path */
function typeOf(path) {
  return `image/${/\.(\w+)$/.exec(path)?.[1].toLowerCase().replace("jpg", "jpeg")}`;
}

/** @param {string} patch */
function diffBox(patch) {
  if (!patch) return h("p.hint", "Nothing differs from the seed.");
  const lines = patch.split("\n", DIFF_LINES + 1);
  let isInHunk = false;
  const shown = lines.slice(0, DIFF_LINES).map((line) => {
    isInHunk = line.startsWith("@@") || (isInHunk && !line.startsWith("diff "));
    return h(isInHunk ? ({ "+": "ins", "-": "del", "@": "b" }[line[0]] ?? "span") : "b", `${line}\n`);
  });
  return h("pre.box.diff", { tabindex: 0 }, shown, lines.length > DIFF_LINES && "[… The download has the rest.]");
}

export class Workspace {
  /** @type {Page<FileInfo> | undefined} */
  #files;
  /** @type {string[]} */
  #cursors = [];
  /** A path, or null for the diff. @type {string | null | undefined} */
  #opened;
  /** @type {string | undefined} */
  #text;
  /** @type {string | undefined} */
  #problem;
  /** @type {string | undefined} */
  #version;
  #reads = 0;
  #isReading = false;

  /** @param {string} session */
  constructor(session) {
    this.session = session;
  }

  /** Each read takes the whole workspace into the server's memory, so there is one only after a change.
   * @param {string} version */
  async follow(version) {
    if ((version === this.#version && !this.#problem) || this.#isReading) return;
    this.#version = version;
    await this.#read();
  }

  /** @param {string} route */
  #route(route) {
    return within("v1/sessions", this.session, route);
  }

  async #read() {
    const number = ++this.#reads;
    this.#isReading = true;
    try {
      /** @type {Page<FileInfo>} */
      const files = await get(this.#route("/files"), { limit: FILES_A_PAGE, cursor: this.#cursors.at(-1) });
      const file = files.items.find(({ path }) => path === this.#opened);
      const isText = file && file.size <= LARGEST_SHOWN && !isPicture(typeOf(file.path));
      const data =
        this.#opened === null
          ? getBytes(this.#route("/diff"))
          : isText && getBytes(this.#route("/file"), { path: file.path });
      const text = data ? new TextDecoder().decode(await data) : undefined;
      if (number === this.#reads) [this.#files, this.#text, this.#problem] = [files, text, undefined];
    } catch (error) {
      this.#problem = refusal(error).message;
    }
    this.#isReading = false;
    redraw();
  }

  /** @param {string | null} wanted */
  #toggle(wanted) {
    [this.#opened, this.#text] = [wanted === this.#opened ? undefined : wanted, undefined];
    redraw();
    if (this.#opened !== undefined) this.#read();
  }

  /** @param {string[]} cursors */
  #turnTo(cursors) {
    this.#cursors = cursors;
    this.#read();
  }

  /** @param {FileInfo} file */
  #item({ path, kind, size, target }) {
    if (kind === "link") return h("li", { key: path }, h("code", `${path} → ${target}`));
    const isOpen = path === this.#opened;
    const isShown = isPicture(typeOf(path)) || (size <= LARGEST_SHOWN && !(isOpen && this.#text?.includes("\0")));
    const file = {
      name: path.split("/").at(-1) ?? path,
      type: typeOf(path),
      size,
      path: this.#route("/file"),
      values: { path },
      version: this.#version,
    };
    return h(
      "li",
      { key: path },
      h(
        "button.file",
        { type: "button", "aria-expanded": String(isOpen), onclick: () => this.#toggle(path) },
        h("code", path),
        h("span.hint.number", bytes(size)),
      ),
      isOpen && [
        isShown ? value("Content", this.#text) : h("p.hint", "It is too large to show, or is not text."),
        storedFile(file),
      ],
    );
  }

  view() {
    const { items = [], cursor } = this.#files ?? {};
    if (!(items.length || this.#problem || this.#version)) return null;
    const isDiff = this.#opened === null;
    return card(
      "Workspace",
      this.#problem && h("p.ink.bad", this.#problem),
      h(
        "div.foot",
        h("button", { type: "button", "aria-expanded": String(isDiff), onclick: () => this.#toggle(null) }, "Diff"),
        control("Download the diff", () => download({ name: "changes.patch", path: this.#route("/diff"), values: {} })),
      ),
      isDiff && this.#text !== undefined && diffBox(this.#text),
      h(
        "ul.files",
        items.map((file) => this.#item(file)),
      ),
      h(
        "div.pager",
        this.#cursors.length > 0 && control("Previous files", () => this.#turnTo(this.#cursors.slice(0, -1))),
        cursor && control("More files", () => this.#turnTo([...this.#cursors, cursor])),
      ),
    );
  }
}
