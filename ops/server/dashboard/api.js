// Calls to the server. The token is sent as a header and kept for this tab only, so there is no cookie to forge.

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const viewer = {
  role: null,
  confined: false,
  get secret() {
    return sessionStorage.getItem("perdure.token");
  },
  set secret(value) {
    value ? sessionStorage.setItem("perdure.token", value) : sessionStorage.removeItem("perdure.token");
  },
  get name() {
    return localStorage.getItem("perdure.name") ?? "";
  },
  set name(value) {
    localStorage.setItem("perdure.name", value);
  },
  may(role) {
    const roles = ["read", "produce", "operate"];
    return roles.indexOf(this.role) >= roles.indexOf(role);
  },
};

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

// A JavaScript number would round a long id, and an operator would approve a call that is not the one shown.
function keepLongIntegers(_, value, { source } = {}) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return rounded && JSON.rawJSON ? JSON.rawJSON(source) : value;
}

export function parse(text) {
  return JSON.parse(text, keepLongIntegers);
}

async function send(path, options) {
  const headers = { ...options.headers, ...(viewer.secret && { Authorization: `Bearer ${viewer.secret}` }) };
  let response, body;
  try {
    response = await fetch(path, { ...options, headers });
    body = parse(await response.text());
  } catch {
    throw new Refused(0, "The server does not answer. What is shown may be out of date.");
  }
  if (!response.ok) throw new Refused(response.status, body.error?.message ?? response.statusText);
  return body;
}

export function get(path, values = {}) {
  return send(path + query(values), {});
}

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return send(path, { method: "POST", headers, body: JSON.stringify({ by: viewer.name || null, ...body }) });
}
