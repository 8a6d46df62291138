// Who is looking. The token and the name are kept for this tab only, and go together.

/** @type {Role[]} */
const ROLES = ["read", "produce", "operate"];
const [SECRET, NAME, REFUSED] = ["perdure.token", "perdure.name", "perdure.refused"];
const otherTabs = new BroadcastChannel("perdure.sign-out");

export const viewer = {
  /** @type {Role | null} */
  role: null,
  /** The token's name. @type {string | null} */
  token: null,
  confined: false,
  cluster: false,
  namespace: "",
  get secret() {
    return sessionStorage.getItem(SECRET) ?? "";
  },
  get name() {
    return sessionStorage.getItem(NAME) ?? "";
  },
  set name(value) {
    sessionStorage.setItem(NAME, value);
  },
  get wasRefused() {
    return sessionStorage.getItem(REFUSED) !== null;
  },
  /** @param {Role} role */
  may(role) {
    return this.role !== null && ROLES.indexOf(this.role) >= ROLES.indexOf(role);
  },
};

/** @param {string} secret */
export function keepSecret(secret) {
  sessionStorage.clear();
  sessionStorage.setItem(SECRET, secret);
}

// Loading the page anew is the one sure way to drop its dialogs, its data and its requests.
function forget() {
  sessionStorage.clear();
  document.body.replaceChildren();
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export function signOut() {
  otherTabs.postMessage(viewer.token);
  forget();
}

/** The server no longer takes the token. The address stays, for whoever mistyped theirs. */
export function dropRefused() {
  sessionStorage.clear();
  sessionStorage.setItem(REFUSED, "");
  document.body.replaceChildren();
  location.reload();
}

otherTabs.onmessage = ({ data }) => data === viewer.token && forget();
// The Back button can bring back a page of the earlier user as it was.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
// The first release kept the name here, for every tab and token.
localStorage.removeItem(NAME);
