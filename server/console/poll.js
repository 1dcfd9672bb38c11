// Repeats work while somebody is looking.

/**
 * Runs `work` now, and again `ms` after each end, until `signal` is aborted. A hidden tab rests.
 * @param {AbortSignal} signal @param {number} ms @param {() => Promise<void>} work
 * @param {(error: unknown) => void} failed
 * @returns {() => void} Runs it again as soon as may be.
 */
export function poll(signal, ms, work, failed) {
  let wanted = false, wake = () => {};
  const hurry = () => {
    wanted = true;
    wake();
  };
  const rest = () => new Promise((resolve) => {
    wake = () => resolve(null);
    setTimeout(() => document.hidden || resolve(null), ms);
  });
  document.addEventListener("visibilitychange", () => document.hidden || hurry(), { signal });
  (async () => {
    while (!signal.aborted) {
      wanted = false;
      await work().catch((error) => signal.aborted || failed(error));
      if (!wanted) await rest();
    }
  })();
  return hurry;
}
