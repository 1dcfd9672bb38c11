// Requests to the HTTP API, and the token that goes with them. The token lives as long as the tab,
// and travels only in a header: no cookie exists that another site could make the browser send.

const TOKEN_KEY = "godwit.token";
const PATIENCE_MS = 30_000, LATE_MS = 2000;
const NO_ANSWER = "The relay does not answer";

/** Dispatches "unauthorized" when the relay wants another token. */
export const session = Object.assign(new EventTarget(), {
  mayChange: false,
  /** @type {string | null} Whose token it is, unless the operator's. */
  tenant: null,
  /** @type {string[] | null} The routes that are open to that tenant. */
  routes: null,
  /** Whether that tenant is paused, and so may not change its mail. */
  paused: false,
});

/** A status of 202 is no failure: the change waits for the store, and has no answer yet. */
export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/**
 * @template T
 * @param {string} method @param {string} path @param {object | undefined} body
 * @param {(response: Response) => Promise<T>} read Gets only a success.
 * @param {AbortSignal} [signal]
 * @returns {Promise<{status: number, value?: T, complaint?: any}>}
 */
async function exchange(method, path, body, read, signal) {
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  signal?.throwIfAborted();
  const attempt = new AbortController(), abort = () => attempt.abort();
  const timer = setTimeout(abort, PATIENCE_MS);
  signal?.addEventListener("abort", abort);
  try {
    const response = await fetch(`../${path}`,
      { method, headers, body: JSON.stringify(body), signal: attempt.signal });
    const { ok, status } = response;
    return ok ? { status, value: await read(response) }
      : { status, complaint: await jsonOf(response) };
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, method === "GET" ? NO_ANSWER : `${NO_ANSWER}. It may still do this.`);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

/**
 * A proxy's error page is no JSON.
 * @param {Response} response
 */
async function jsonOf(response) {
  const text = await response.text();
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/**
 * Throws an ApiError, or the signal's reason.
 * @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function request(method, path, body, signal) {
  const { status, value, complaint } = await exchange(method, path, body, jsonOf, signal);
  // The suppression list reports errors with a status of 200.
  if (value && !value.error && !value.pending) return value;
  throw refusal(status, complaint ?? value);
}

/** @param {number} status @param {any} answer */
function refusal(status, answer) {
  if (status === 401) session.dispatchEvent(new Event("unauthorized"));
  return new ApiError(status, answer?.error ?? answer?.message ?? `Unexpected answer: ${status}`);
}

/**
 * The first bytes of an answer that may be very long. Throws as request() does.
 * @param {string} path @param {number} most @param {AbortSignal} signal
 */
export async function getStart(path, most, signal) {
  const { status, value, complaint } = await exchange("GET", path, undefined, async ({ body }) => {
    const start = new Uint8Array(most), reader = body?.getReader();
    let size = 0;
    for (let piece; size < most && (piece = (await reader?.read())?.value); size += piece.length)
      start.set(piece.subarray(0, most - size), size);
    await reader?.cancel();
    return start.subarray(0, size);
  }, signal);
  if (!value) throw refusal(status, complaint);
  return value;
}

/**
 * The part of a URL from "?" on, without the empty values.
 * @param {Record<string, string | null | undefined>} query
 */
export function queryText(query) {
  const given = /** @type {string[][]} */ (Object.entries(query).filter(([, value]) => value));
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}

/**
 * @param {string} path @param {Record<string, string | null | undefined>} query
 * @param {AbortSignal} [signal]
 */
export function get(path, query = {}, signal) {
  return request("GET", path + queryText(query), undefined, signal);
}

/**
 * Tells `late` if the answer takes more than a moment, and goes on waiting for it. A relay that is
 * frozen accepts connections, so only the time shows that something is wrong.
 * @template T
 * @param {Promise<T>} answer @param {(error: unknown) => void} late
 */
export function watched(answer, late) {
  const timer = setTimeout(() => late(new ApiError(0, NO_ANSWER)), LATE_MS);
  return answer.finally(() => clearTimeout(timer));
}

/**
 * Null in place of one expected error.
 * @param {number} status @param {Promise<any>} answer
 */
export async function unless(status, answer) {
  try {
    return await answer;
  } catch (error) {
    if (error instanceof ApiError && error.status === status) return null;
    throw error;
  }
}

/**
 * A template for a path, in which each value stays one segment.
 * @param {TemplateStringsArray} parts @param {string[]} values
 */
export function route(parts, ...values) {
  // A browser resolves dots however they are spelt, and the request would go to another route.
  const odd = values.find((value) => /^\.{0,2}$/.test(value));
  if (odd !== undefined) throw new ApiError(400, `A browser cannot use "${odd}" as a name`);
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** @param {string} name Such as "GET /history/:id". */
export function mayUse(name) {
  return session.routes?.includes(name) ?? true;
}
