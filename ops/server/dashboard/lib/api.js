// Calls to the server. The token is sent as a header, so there is no cookie to forge.

import { dropRefused, viewer } from "./viewer.js";

const [READ_MILLISECONDS, LONG_MILLISECONDS] = [10_000, 120_000];

export class Refused extends Error {
  /** @param {number} status 0 if no answer came. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
    this.isOutage = status === 0 || status >= 500;
  }
}

/** @param {unknown} error */
export function refusal(error) {
  if (error instanceof Refused) return error;
  reportError(error);
  return new Refused(0, `The page has a fault (${error}).`);
}

/** @param {Query} values */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    [value].flat().flatMap((each) => ((each ?? "") === "" ? [] : [[name, String(each)]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** A browser would take a name of dots for a step up the path. @param {string} route @param {string} name */
export function within(route, name, rest = "") {
  return `${route}${/^\.\.?$/.test(name) ? "%2F" : "/"}${encodeURIComponent(name.toWellFormed())}${rest}`;
}

/**
 * A JavaScript number would round a long id, and make 1 of 1.0. An operator would approve a call that is not the one shown.
 * @param {string} _ @param {unknown} value @param {{source?: string}} [context]
 */
function keepNumbers(_, value, context) {
  const source = context?.source;
  const wouldChange = source && Number.isInteger(value) && !(Number.isSafeInteger(value) && /^-?\d+$/.test(source));
  return wouldChange && JSON.rawJSON ? JSON.rawJSON(source) : value;
}

// Only users' values are kept so. The server's own figures must be numbers.
const USERS_VALUES = new Set(["arguments", "asked", "call", "data", "input", "metadata", "result", "value"]);

/** @param {string} text @returns {unknown} */
export function parse(text) {
  return JSON.parse(text, keepNumbers);
}

/** @param {unknown} exact @returns {unknown} */
function withPlainFigures(exact) {
  if (JSON.isRawJSON?.(exact)) return JSON.parse(JSON.stringify(exact));
  if (exact === null || typeof exact !== "object") return exact;
  const parts = /** @type {Record<string, unknown>} */ (exact);
  for (const name in parts) if (!USERS_VALUES.has(name)) parts[name] = withPlainFigures(parts[name]);
  return exact;
}

let reading = new AbortController();

/** A page that has been left must not hold up the next one. */
export function stopReading() {
  reading.abort();
  reading = new AbortController();
}

/** @param {string} path @param {RequestInit} options @param {number} patience */
async function send(path, options, patience) {
  const headers = { ...options.headers, ...(viewer.secret && { Authorization: `Bearer ${viewer.secret}` }) };
  const signal = AbortSignal.any([AbortSignal.timeout(patience), ...(options.signal ? [options.signal] : [])]);
  let response;
  let body;
  try {
    response = await fetch(path, { ...options, headers, signal });
    body = await response.arrayBuffer();
  } catch {
    throw new Refused(0, "The server does not answer.");
  }
  if (response.ok) return body;
  if (response.status === 401 && (viewer.secret || viewer.role)) dropRefused();
  const isOurs = response.headers.get("Content-Type") === "application/json";
  const message = isOurs && JSON.parse(new TextDecoder().decode(body)).error?.message;
  throw new Refused(response.status, message || `The server answers with ${response.status}.`);
}

/** @template T @param {Promise<ArrayBuffer>} body @returns {Promise<T>} */
async function json(body) {
  return /** @type {T} */ (withPlainFigures(parse(new TextDecoder().decode(await body))));
}

/** @template T @param {string} path @param {Query} values @returns {Promise<T>} */
export function get(path, values = {}) {
  return json(send(path + query(values), { signal: reading.signal }, READ_MILLISECONDS));
}

/** @param {string} path @param {Query} values */
export function getBytes(path, values = {}) {
  return send(path + query(values), {}, LONG_MILLISECONDS);
}

/**
 * @template T @param {string} path @param {object} body @param {{key?: string, method?: string}} options
 * @returns {Promise<T>}
 */
export function post(path, body, { key, method = "POST" } = {}) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  return json(send(path, { method, headers, body: JSON.stringify(body) }, LONG_MILLISECONDS));
}
