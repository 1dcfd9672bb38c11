// Starts the console: finds out what the token may do, and shows the view that the URL names.

import { ApiError, get, hasToken, session, setToken } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { askForToken, clearFrame, showFinder, showOutage, showRelay } from "./frame.js";
import { showHistory } from "./history.js";
import { showMessage } from "./message.js";
import { showNodes } from "./nodes.js";
import { showProviders, showZones } from "./outlets.js";
import { showOverview } from "./overview.js";
import { heading, placeholder } from "./parts.js";
import { currentPlace, href } from "./place.js";
import { showQueue } from "./queue.js";
import { followStatus, onStatus } from "./status.js";
import { showSuppressions } from "./suppressions.js";

const RETRY_MS = 3000;

/** @type {{path: string, title: string, show: (view: View) => void, unlisted?: boolean}[]} */
const VIEWS = [
  { path: "", title: "Overview", show: showOverview },
  { path: "zones", title: "Zones", show: showZones },
  { path: "providers", title: "Providers", show: showProviders },
  { path: "queue", title: "Queue", show: showQueue },
  { path: "history", title: "History", show: showHistory },
  { path: "suppressions", title: "Suppressions", show: showSuppressions },
  { path: "nodes", title: "Nodes", show: showNodes },
  { path: "message", title: "Message", show: showMessage, unlisted: true },
];

let signedIn = new AbortController(), viewing = new AbortController();

function showView() {
  viewing.abort();
  viewing = new AbortController();
  const place = currentPlace(), root = byId("view"), focused = document.activeElement?.id;
  const view = VIEWS.find(({ path }) => path === place.path);
  document.title = `${view?.title ?? "No such page"} · godwit`;
  fill(byId("sections"), VIEWS.filter(({ unlisted }) => !unlisted).map(({ path, title }) =>
    h("a", { href: href(path), "aria-current": path === place.path && "page" }, title)));
  byId("sections").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  if (view) view.show({ ...place, root, signal: viewing.signal });
  else fill(root, heading("No such page"), placeholder("Choose a section above."));
  // A control that led here, such as a filter, keeps the focus.
  ((focused && document.getElementById(focused)) || root).focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {ApiError | null} refusal */
function signOut(refusal) {
  signedIn.abort();
  viewing.abort();
  setToken(null);
  document.querySelector("dialog")?.close();
  clearFrame();
  askForToken(refusal, (token) => {
    setToken(token);
    start();
  });
}

function enter() {
  signedIn.abort();
  signedIn = new AbortController();
  const { signal } = signedIn;
  session.addEventListener("unauthorized", () => {
    signOut(hasToken() ? new ApiError(401, "The token is no longer valid") : null);
  }, { signal });
  addEventListener("hashchange", showView, { signal });
  showFinder(signal);
  followStatus(signal, showOutage);
  onStatus(signal, (status) => showRelay(status, () => signOut(null)));
  showView();
}

async function start() {
  try {
    session.mayChange = (await get("access")).scope === "all";
    enter();
  } catch (error) {
    if (error instanceof ApiError && error.status === 403 && hasToken()) {
      signOut(new ApiError(403, "That token may only send mail"));
    } else if (error instanceof ApiError && error.status === 401) {
      signOut(hasToken() ? error : null);
    } else {
      showOutage(error);
      setTimeout(start, RETRY_MS);
    }
  }
}

start();
