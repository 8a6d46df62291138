// Stored files. They are fetched with the token, and only pictures that cannot hold a script are ever rendered.

import { toast } from "../actions/dialog.js";
import { getBytes, refusal } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { bytes, short } from "../lib/format.js";
import { control } from "../lib/widgets.js";

const PICTURES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);
const [LARGEST_UNASKED, MOST_UNASKED] = [5 * 1024 * 1024, 30];

/** @typedef {{name: string, type: string, size: number, path: string, values: Query, version?: string}} StoredFile */

/** The pictures of the open page: an address, or null while it loads. @type {Map<string, string | null | Error>} */
const pictures = new Map();

addEventListener("hashchange", () => {
  for (const address of pictures.values()) if (typeof address === "string") URL.revokeObjectURL(address);
  pictures.clear();
});

/** @param {string} type */
export function isPicture(type) {
  return PICTURES.has(type);
}

/** @param {Pick<StoredFile, "name" | "path" | "values">} file */
export async function download({ name, path, values }) {
  try {
    const href = URL.createObjectURL(new Blob([await getBytes(path, values)], { type: "application/octet-stream" }));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    toast(refusal(error).message, "bad");
  }
}

/** @param {StoredFile} file @param {string} key */
async function fetchPicture({ path, values, type }, key) {
  pictures.set(key, null);
  const address = await getBytes(path, values).then((data) => URL.createObjectURL(new Blob([data], { type })), refusal);
  pictures.set(key, address);
  redraw();
}

/** @param {StoredFile} file */
export function storedFile(file) {
  const key = JSON.stringify([file.path, file.values, file.version]);
  const isUnasked = file.size <= LARGEST_UNASKED && pictures.size < MOST_UNASKED;
  if (isPicture(file.type) && isUnasked && !pictures.has(key)) fetchPicture(file, key);
  const picture = pictures.get(key);
  const onerror = () => {
    pictures.set(key, new Error("The browser cannot read this picture."));
    redraw();
  };
  return h(
    "figure",
    { key },
    isPicture(file.type) &&
      picture !== undefined &&
      h(
        "div.picture",
        typeof picture === "string" ? h("img", { src: picture, alt: file.name, onerror }) : picture?.message,
      ),
    h(
      "figcaption",
      h("span", `${short(file.name, 80)}, ${bytes(file.size)}`),
      isPicture(file.type) &&
        (picture === undefined || picture instanceof Error) &&
        control("Show", () => fetchPicture(file, key)),
      control("Download", () => download(file)),
    ),
  );
}
