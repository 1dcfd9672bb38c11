// Starts the console: finds out what the token may do, and shows the view that the URL names.

import { ApiError, get, hasToken, mayUse, session, setToken, watched } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { askForToken, clearFrame, showFinder, showOutage, showOwnTenant, showRelay }
  from "./frame.js";
import { showHistory } from "./history.js";
import { showMessage } from "./message.js";
import { showNodes } from "./nodes.js";
import { showProviders, showZones } from "./outlets.js";
import { showOverview } from "./overview.js";
import { heading, placeholder } from "./parts.js";
import { currentPlace, href } from "./place.js";
import { showQueue } from "./queue.js";
import { showSearch } from "./search.js";
import { showSenders } from "./senders.js";
import { followStatus, followTenant, onStatus } from "./status.js";
import { showSuppressions } from "./suppressions.js";
import { showTenant } from "./tenant.js";
import { showTenants } from "./tenants.js";

const RETRY_MS = 3000;

/**
 * Each is offered only to a token that may use the route that it `needs`. One that is `under`
 * another is not listed, and marks that one as current.
 * @type {{path: string, title: string, show: (view: View) => void,
 *   needs: string, under?: string}[]}
 */
const VIEWS = [
  { path: "", title: "Overview", needs: "GET /access",
    show: (view) => (session.tenant ? showTenant : showOverview)(view) },
  { path: "zones", title: "Zones", show: showZones, needs: "GET /status" },
  { path: "providers", title: "Providers", show: showProviders, needs: "GET /status" },
  { path: "senders", title: "Senders", show: showSenders, needs: "GET /top" },
  { path: "tenants", title: "Tenants", show: showTenants, needs: "GET /tenants" },
  { path: "queue", title: "Queue", show: showQueue, needs: "GET /queue/messages" },
  { path: "history", title: "History", show: showHistory, needs: "GET /history" },
  { path: "suppressions", title: "Suppressions", show: showSuppressions,
    needs: "GET /suppressions" },
  { path: "nodes", title: "Nodes", show: showNodes, needs: "GET /nodes" },
  { path: "message", title: "Message", show: showMessage, needs: "GET /history/:id",
    under: "queue" },
  { path: "search", title: "Search", show: showSearch, needs: "GET /history", under: "queue" },
  { path: "tenant", title: "Tenant", show: showTenant, needs: "GET /tenants/:tenant",
    under: "tenants" },
];

let signedIn = new AbortController(), viewing = new AbortController();

function showView() {
  viewing.abort();
  viewing = new AbortController();
  const place = currentPlace(), root = byId("view"), focused = document.activeElement?.id;
  const views = VIEWS.filter(({ needs }) => mayUse(needs));
  const view = views.find(({ path }) => path === place.path);
  const section = session.tenant && view?.under === "tenants" ? "" : view?.under ?? place.path;
  document.title = `${view?.title ?? "No such page"} · godwit`;
  fill(byId("sections"), views.filter(({ under }) => !under).map(({ path, title }) =>
    h("a", { href: href(path), "aria-current": path === section && "page" }, title)));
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

/** @param {Pause | null} pause */
function followOwnPause(pause) {
  showOwnTenant(pause, () => signOut(null));
  if (session.paused === Boolean(pause)) return;
  session.paused = Boolean(pause);
  showView(); // Its buttons come and go with the pause.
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
  if (session.tenant) {
    followTenant(signal, session.tenant, followOwnPause, showOutage);
  } else {
    followStatus(signal, showOutage);
    onStatus(signal, (status) => showRelay(status, () => signOut(null)));
  }
  showView();
}

async function start() {
  try {
    const { scope, tenant = null, routes = null } = await watched(get("access"), showOutage);
    Object.assign(session, { mayChange: scope !== "read", tenant, routes, paused: false });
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
