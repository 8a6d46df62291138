// Signing in, the navigation, and polling for whichever page is open.

import { get, viewer } from "./api.js";
import { attentionPage } from "./attention.js";
import { fill, h, region } from "./dom.js";
import { actionsPage, queuesPage, workersPage } from "./fleet.js";
import { count, refreshAges, setServerTime } from "./format.js";
import { overviewPage } from "./overview.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { card, heading, link } from "./widgets.js";

const POLL_MILLISECONDS = 2000;
// A page draws its frame, and returns the function that refreshes it.
const PAGES = [
  { path: "", title: "Overview", open: overviewPage, fleetWide: true },
  { path: "attention", title: "Needs attention", open: attentionPage },
  { path: "runs", title: "Runs", open: runsPage },
  { path: "queues", title: "Queues", open: queuesPage, fleetWide: true },
  { path: "workers", title: "Workers", open: workersPage, fleetWide: true },
  { path: "actions", title: "Action log", open: actionsPage, fleetWide: true },
];

const [page, trouble, about] = ["page", "trouble", "viewer"].map((id) => document.getElementById(id));
const nav = document.getElementById("nav").appendChild(region());
let current = null;
let needing = 0;

function complain(text) {
  fill(trouble, text);
  trouble.hidden = !text;
}

function reachable() {
  return PAGES.filter(({ fleetWide }) => !(fleetWide && viewer.confined));
}

function drawNav() {
  nav.show([current?.path, needing], () =>
    reachable().map(({ path, title }) =>
      h(
        "a",
        { href: link(path), "aria-current": path === current?.path && "page" },
        title,
        path === "attention" && needing > 0 && h("span.count", count(needing)),
      ),
    ),
  );
}

async function readFleet() {
  if (viewer.confined) return null;
  const { now } = await get("dashboard/fleet");
  if (!now) throw new Error("Redis does not answer. What is shown may be out of date.");
  setServerTime(now.time);
  needing = now.parked + now.uncertain + now.approvals;
  drawNav();
  return now;
}

// One refresh at a time for each page. One that is asked for meanwhile follows it.
async function refresh() {
  const opened = current;
  if (!opened) return;
  opened.stale = true;
  if (opened.busy) return;
  opened.busy = true;
  while (opened.stale && opened === current) {
    opened.stale = false;
    const fleet = readFleet();
    const drawn = opened.refresh(fleet);
    const failure = await Promise.all([fleet, drawn]).then(
      () => null,
      (error) => error,
    );
    if (failure?.status === 401) return askForToken();
    if (opened === current) complain(failure?.message);
    await drawn.catch(() => {});
    opened.frame.dataset.loaded = "";
  }
  opened.busy = false;
}

function route() {
  if (!viewer.role) return;
  const [address, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [path, id] = address.split("/");
  const chosen = reachable().find((each) => each.path === path) ?? reachable()[0];
  const open = chosen.path === "runs" && id ? runPage : chosen.open;
  const frame = h("div");
  fill(page, frame);
  complain(null);
  current = {
    path: chosen.path,
    frame,
    refresh: open(frame, Object.fromEntries(new URLSearchParams(search)), encodeURIComponent(id)),
  };
  drawNav();
  refresh();
}

function askForToken() {
  const refused = viewer.secret;
  viewer.secret = viewer.role = current = null;
  const field = h("input", { type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    viewer.secret = field.value.trim();
    signIn();
  };
  const form = h("form.sign-in", { onsubmit }, h("label", "Token", field), h("button.primary", "Sign in"));
  fill(
    page,
    heading("Sign in", "This server needs a token. It is kept only until this tab is closed."),
    card(null, form),
  );
  fill(about);
  nav.show(null, () => null);
  complain(refused && "That token is not known here.");
  field.focus();
}

async function signIn() {
  try {
    const { token, role, confined, namespace } = await get("dashboard/viewer");
    Object.assign(viewer, { role, confined });
    const signOut = () => ((viewer.secret = null), askForToken());
    const name = h("input", {
      value: viewer.name,
      placeholder: "For the action log",
      oninput: () => (viewer.name = name.value),
    });
    fill(
      about,
      viewer.may("produce") && h("label", "Your name", name),
      h("p", `Namespace ${namespace}`),
      token && h("p", `Token ${token} (${role}) `, h("button.quiet", { onclick: signOut }, "Sign out")),
    );
    route();
  } catch (error) {
    if (error.status === 401) return askForToken();
    complain(error.message);
    setTimeout(signIn, POLL_MILLISECONDS);
  }
}

window.addEventListener("hashchange", route);
window.addEventListener("perdure-changed", refresh);
setInterval(() => document.hidden || refresh(), POLL_MILLISECONDS);
setInterval(refreshAges, 1000);
signIn();
