// Views' URLs: #/PATH/NAME?QUERY. A fragment is never sent, so following a link changes nothing.

import { queryText } from "./api.js";

/** @param {string} path @param {Record<string, string | null | undefined>} query */
export function href(path, query = {}) {
  return `#/${path}${queryText(query)}`;
}

/** @param {string} id @param {Record<string, string | null>} query */
export function messageHref(id, query = {}) {
  return href(`message/${encodeURIComponent(id)}`, query);
}

/** @param {string} name @param {Texts} query */
export function tenantHref(name, query = {}) {
  return href(`tenant/${encodeURIComponent(name)}`, query);
}

/**
 * The view's own URL, with some of its query changed.
 * @param {View} view @param {Record<string, string | null | undefined>} changes
 */
export function hrefWith({ path, name, query }, changes) {
  const whole = path && name ? `${path}/${encodeURIComponent(name)}` : path;
  return href(whole, { ...query, ...changes });
}

export function currentPlace() {
  const [, path = "", name = "", query = ""] =
    /^#\/([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { path, name: decoded(name), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/**
 * Shows the view anew, even if it is the present one.
 * @param {string} hash
 */
export function go(hash = location.hash) {
  if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
}
