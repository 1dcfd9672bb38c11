// A queued message's text, which is fetched only when somebody asks for it.

import { getStart, route } from "./api.js";
import { fill, foreign, h } from "./dom.js";
import { bytes } from "./format.js";
import { partsOf } from "./mime.js";
import { problem, subtext } from "./parts.js";

const MOST_BYTES = 200_000;

/** @param {View} view @param {HTMLElement} element */
async function showText({ name: id, signal }, element) {
  fill(element, "Loading…");
  try {
    const start = await getStart(route`fetch/${id}`, MOST_BYTES, signal);
    fill(element, partsOf(start).map(({ type, name, text }) => h("div", { class: "part" },
      subtext(foreign(type), name && [" · ", foreign(name)]),
      text && h("div", { dir: "auto" }, text))),
    start.length === MOST_BYTES && subtext(`Only the first ${bytes(MOST_BYTES)} were read.`));
  } catch (error) {
    if (!signal.aborted) fill(element, problem(error));
  }
}

/** @param {View} view */
export function textPanel(view) {
  const text = h("div", { class: "header" });
  const panel = h("details", { class: "panel", ontoggle: () => panel.open && showText(view, text) },
    h("summary", {}, "Text"), text);
  return panel;
}
