// Shows the view that the URL's fragment names, or the sign-in form if the node wants a token.

import { forgetToken, hasToken, keepToken, session } from "./api.js";
import { element, emptyState, field, problem } from "./dom.js";
import { jobsView } from "./jobs.js";
import { keepsIntegersExact } from "./json.js";
import { searchView } from "./search.js";
import { shardsView } from "./shards.js";

/** @typedef {(closed: AbortSignal) => HTMLElement} View */

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["#search", searchView],
  ["#shards", shardsView],
  ["#jobs", jobsView],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const signOut = /** @type {HTMLElement} */ (document.getElementById("sign-out"));
let shown = new AbortController();

/** @param {View} view */
function show(view) {
  shown.abort();
  shown = new AbortController();
  signOut.hidden = !hasToken();
  main.replaceChildren(view(shown.signal));
  main.querySelector("input")?.focus();
}

function route() {
  const [name = ""] = location.hash.split("?");
  const view = VIEWS.get(name) ?? searchView;
  for (const link of document.querySelectorAll("a")) {
    const isCurrent = VIEWS.get(link.hash) === view;
    link.ariaCurrent = isCurrent ? "page" : null;
    if (isCurrent) document.title = `${link.textContent} · Concord`;
  }
  show(view);
}

/** @param {boolean} wasRefused */
function signInForm(wasRefused) {
  // A header can hold only ASCII.
  const token = element("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(token.value.trim());
    route();
  };
  return element(
    "form",
    { className: "card sign-in", onsubmit },
    element("h1", {}, "Sign in"),
    element("p", "muted", "This cluster needs a token. It is kept in this tab until you close it or sign out."),
    field("Token", token),
    wasRefused && problem("The cluster does not accept that token. It may have been revoked."),
    element("button", "primary", "Sign in"),
  );
}

function askForToken() {
  const wasRefused = hasToken();
  forgetToken();
  document.getElementById("notice")?.replaceChildren();
  show(() => signInForm(wasRefused));
}

if (keepsIntegersExact) {
  session.addEventListener("refused", askForToken);
  signOut.onclick = () => {
    forgetToken();
    askForToken();
  };
  window.addEventListener("hashchange", route);
  route();
} else {
  const advice = "It would round 64-bit keys, as it lacks JSON.rawJSON. Update it, or use another.";
  main.replaceChildren(emptyState("This browser is too old", advice));
}
