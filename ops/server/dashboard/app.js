// Signing in, the menu, and polling for whichever page is open.

import { get, Refused, refusal, stopReading } from "./lib/api.js";
import { byId, h } from "./lib/dom.js";
import { count, setServerTime } from "./lib/format.js";
import { health } from "./lib/health.js";
import { patch } from "./lib/patch.js";
import { keepSecret, signOut, viewer } from "./lib/viewer.js";
import { card, heading, link } from "./lib/widgets.js";
import { attentionPage } from "./pages/attention.js";
import { nodesPage, queuesPage, workersPage } from "./pages/fleet.js";
import { actionRunsPage, logPage } from "./pages/log.js";
import { overviewPage } from "./pages/overview.js";
import { runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";
import { searchPage } from "./pages/search.js";
import { runPage } from "./run/page.js";
import { sessionPage } from "./session/page.js";

const [POLL_MILLISECONDS, LIVE_MILLISECONDS] = [2000, 500];
const wholeNamespace = () => !viewer.confined;

/** @typedef {(values: Values, id: string) => View} Open */
/**
 * Those with a title are in the menu. `one` opens PATH/ID.
 * @type {{path: string, title?: string, open: Open, one?: Open, isFor?: () => boolean}[]}
 */
const PAGES = [
  { path: "", title: "Overview", open: overviewPage, isFor: wholeNamespace },
  { path: "attention", title: "Needs attention", open: attentionPage },
  { path: "runs", title: "Runs", open: runsPage, one: runPage },
  { path: "schedules", title: "Schedules", open: schedulesPage },
  { path: "queues", title: "Queues", open: queuesPage, isFor: wholeNamespace },
  { path: "workers", title: "Workers", open: workersPage, isFor: wholeNamespace },
  { path: "nodes", title: "Nodes", open: nodesPage, isFor: () => wholeNamespace() && viewer.cluster },
  { path: "actions", title: "Action log", open: logPage, one: actionRunsPage, isFor: wholeNamespace },
  { path: "session", open: sessionPage },
  { path: "search", open: searchPage },
];

const [side, page, trouble] = ["side", "page", "trouble"].map(byId);
/** @type {{path: string, key: string, visit: number, view: View, isBusy?: boolean, isDue?: boolean, hasLoaded?: boolean, polled?: number} | null} */
let current = null;

/** Where each page in the tab's history was left, since the browser cannot scroll to what is not loaded yet. @type {Map<number, number>} */
const scrolls = new Map();
history.scrollRestoration = "manual";

function reachable() {
  return PAGES.filter(({ isFor }) => isFor?.() ?? true);
}

/** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event @param {string} name */
function entered(event, name) {
  event.preventDefault();
  return String(new FormData(event.currentTarget).get(name));
}

function menu() {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = (event) => {
    location.hash = link("search", { q: entered(event, "q") });
    event.currentTarget.reset();
  };
  /** @param {Event & {target: HTMLInputElement}} event */
  const oninput = (event) => {
    viewer.name = event.target.value;
  };
  const search = { type: "search", name: "q", required: true, maxlength: 2000, autocomplete: "off" };
  const links = reachable().map(
    ({ path, title }) =>
      title &&
      h(
        "a",
        { href: link(path), "aria-current": path === current?.path && "page" },
        title,
        path === "attention" && Boolean(health.waiting) && h("span.count", count(health.waiting ?? 0)),
      ),
  );
  return [
    h("button.skip", { type: "button", onclick: () => page.querySelector("h1")?.focus() }, "Skip to the page"),
    h(
      "form",
      { role: "search", onsubmit },
      h("input", { ...search, "aria-label": "Search", placeholder: "Id, key, session…" }),
    ),
    h("nav", { id: "nav", "aria-label": "Pages" }, links),
    h(
      "div",
      { id: "viewer" },
      viewer.may("produce") &&
        h(
          "label",
          "Your name",
          h("input", { value: viewer.name, placeholder: "For the action log", autocomplete: "off", oninput }),
        ),
      h("p", `Namespace ${viewer.namespace}`),
      viewer.token && h("p", `Token ${viewer.token} (${viewer.role}) `, h("button", { onclick: signOut }, "Sign out")),
    ),
  ];
}

/** @param {string | null} text */
function warn(text) {
  patch(trouble, text);
  trouble.hidden = !text;
}

function draw() {
  const brand = h(
    "a.brand",
    { href: "#/" },
    h("img", { src: import.meta.resolve("./icon.svg"), alt: "", width: 26, height: 26 }),
    "perdure",
  );
  patch(side, [brand, viewer.role && menu()]);
  if (!current) return;
  warn(health.warning);
  patch(page, h("div", { key: current.key }, [current.view.view()]));
}

async function readFleet() {
  if (viewer.confined) return;
  /** @type {Fleet | null} */
  const fleet = await get("dashboard/fleet");
  if (!fleet) throw new Refused(503, `${viewer.cluster ? "A node of " : ""}Redis does not answer.`);
  setServerTime(fleet.time);
  health.fleet = fleet;
}

// One load at a time for each page. One that is asked for meanwhile follows it.
async function load() {
  const [opened, address] = [current, location.hash];
  if (!opened) return;
  opened.isDue = true;
  if (opened.isBusy) return;
  opened.isBusy = true;
  try {
    while (opened.isDue) {
      opened.isDue = false;
      const results = await Promise.allSettled([readFleet(), opened.view.load()]);
      if (opened !== current) return;
      const [failure] = results.flatMap((result) => (result.status === "rejected" ? [refusal(result.reason)] : []));
      // What it shows has been erased, or is out of reach by now.
      if (failure?.status === 404 && opened.hasLoaded) return route();
      health.note(failure);
      draw();
      if (!opened.hasLoaded && scrolls.has(opened.visit)) scrollTo(0, scrolls.get(opened.visit) ?? 0);
      scrolls.delete(opened.visit);
      opened.hasLoaded ||= !failure;
      if (address === location.hash) page.dataset.loaded = address;
    }
  } finally {
    Object.assign(opened, { isBusy: false, polled: Date.now() });
  }
}

function tick() {
  if (!current || document.hidden) return;
  const pause = current.view.isLive?.() && !health.failure ? LIVE_MILLISECONDS : POLL_MILLISECONDS;
  if (!current.isBusy && Date.now() - (current.polled ?? 0) >= pause) load();
  if ((health.warning ?? "") !== trouble.textContent) draw();
}

function route() {
  if (!viewer.role) return;
  const [, path, id, search] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const chosen = reachable().find((each) => each.path === path) ?? reachable()[0];
  const values = Object.fromEntries(new URLSearchParams(search));
  const open = (id && chosen.one) || chosen.open;
  const before = current;
  stopReading();
  if (before) scrolls.set(before.visit, scrollY);
  if (!history.state) history.replaceState(Math.random(), "");
  current = {
    path: chosen.path,
    visit: history.state,
    key: `${chosen.path}/${id}/${values.id}`,
    view: open(values, encodeURIComponent(id)),
  };
  if (!health.failure?.isOutage) health.failure = null;
  delete page.dataset.loaded;
  load();
  draw();
  if (before && before.key !== current.key) {
    scrollTo(0, 0);
    page.querySelector("h1")?.focus();
  }
}

function askForToken() {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = (event) => {
    keepSecret(entered(event, "token").trim());
    signIn();
  };
  const field = h("input", {
    type: "password",
    name: "token",
    autocomplete: "off",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const form = h("form.sign-in", { onsubmit }, h("label", "Token", field), h("button.primary", "Sign in"));
  patch(page, [
    heading("Sign in", "This server needs a token. It is kept only until this tab is closed."),
    card(null, form),
  ]);
  warn(viewer.wasRefused ? "That token is not known here." : null);
  field.focus();
}

async function signIn() {
  try {
    Object.assign(viewer, await get("dashboard/viewer"));
    health.heard = Date.now();
    route();
  } catch (error) {
    if (refusal(error).status === 401) return askForToken();
    warn(refusal(error).message);
    setTimeout(signIn, POLL_MILLISECONDS);
  }
}

addEventListener("hashchange", route);
addEventListener("perdure-reload", load);
addEventListener("perdure-redraw", draw);
document.addEventListener("visibilitychange", () => Object.assign(health, { shown: Date.now() }));
setInterval(tick, 100);
draw();
signIn();
