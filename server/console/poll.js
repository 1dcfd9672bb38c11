// Repeats work while somebody is looking.

/**
 * Runs `work` now, and again `ms` after each end, until `signal` is aborted. A hidden tab rests.
 * `work` may return the milliseconds of a longer rest.
 * @param {AbortSignal} signal @param {number} ms @param {() => Promise<number | void>} work
 * @param {(error: unknown) => void} failed
 * @returns {() => void} Runs it again as soon as may be.
 */
export function poll(signal, ms, work, failed) {
  let wanted = false, wake = () => {};
  const hurry = () => {
    wanted = true;
    wake();
  };
  /** @param {number} longer */
  const rest = (longer) => new Promise((resolve) => {
    wake = () => resolve(null);
    setTimeout(() => document.hidden || resolve(null), Math.max(ms, longer));
  });
  document.addEventListener("visibilitychange", () => document.hidden || hurry(), { signal });
  (async () => {
    while (!signal.aborted) {
      wanted = false;
      const longer = await work().catch((error) => (signal.aborted ? 0 : failed(error)));
      if (!wanted) await rest(longer || 0);
    }
  })();
  return hurry;
}
