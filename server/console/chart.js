// A chart of values over time, as lines or stacked areas. The pointer or the arrow keys pick a
// moment, and the legend shows its values.

import { fill, h, svg, update } from "./dom.js";
import { clock, compact, count, moment } from "./format.js";

const HEIGHT = 190, TOP = 10, BOTTOM = HEIGHT - 24, LEFT = 46, RIGHT_MARGIN = 16;
const MINUTE = 60_000, SHORTEST_SPAN = 2 * MINUTE, LABEL_WIDTH = 70;
const TICK_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];

/** @typedef {{name: string, tone: string}} Line */
/** @typedef {{time: number, values: number[]}} Sample A value for each line. */

/**
 * Whole, round numbers from 0 to at least `most`.
 * @param {number} most
 */
function valueTicks(most) {
  const rough = Math.max(most / 4, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.max(Math.ceil(most / step), 1) + 1 }, (_, i) => i * step);
}

/**
 * Round local times.
 * @param {number} from @param {number} to @param {number} room How many fit.
 */
function timeTicks(from, to, room) {
  const step = MINUTE * (TICK_MINUTES.find((each) => (to - from) / (each * MINUTE) <= room) ?? 720);
  const offset = new Date(to).getTimezoneOffset() * MINUTE, ticks = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time <= to; time += step)
    ticks.push(time);
  return ticks;
}

export class Chart {
  /** @type {Sample[]} */
  #samples = [];
  /** @type {number | null} The time that the operator points at. */
  #pointed = null;
  #plot = svg("svg", { height: HEIGHT, "aria-hidden": "true" });
  #legend = h("figcaption");
  #caption = "";
  #shape;

  /**
   * @param {{label: string, lines: Line[], stacked?: boolean}} shape @param {AbortSignal} signal
   */
  constructor(shape, signal) {
    this.#shape = shape;
    this.element = h("figure", { class: "chart", tabindex: 0, "aria-label": shape.label },
      this.#plot, this.#legend);
    this.element.onpointermove = (event) => this.#point(this.#timeAt(event.clientX));
    this.element.onpointerleave = this.element.onblur = () => this.#point(null);
    this.element.onkeydown = (event) => this.#step(event);
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  /**
   * @param {Sample[]} samples Oldest first.
   * @param {string} caption Follows the newest values in the legend.
   */
  show(samples, caption = "") {
    this.#caption = caption;
    this.#samples = samples;
    this.#draw();
  }

  #extent() {
    const to = this.#samples.at(-1)?.time ?? Date.now();
    const from = Math.min(this.#samples[0]?.time ?? to, to - SHORTEST_SPAN);
    return { from, to, right: this.#plot.clientWidth - RIGHT_MARGIN };
  }

  /** @param {number} clientX */
  #timeAt(clientX) {
    const { from, to, right } = this.#extent();
    const x = clientX - this.#plot.getBoundingClientRect().left;
    return from + (to - from) * (x - LEFT) / (right - LEFT);
  }

  /** The index of the sample that the legend shows. */
  #chosen() {
    const distances = this.#samples.map(({ time }) => Math.abs(time - (this.#pointed ?? Infinity)));
    return distances.lastIndexOf(Math.min(...distances));
  }

  /** @param {number | null} time */
  #point(time) {
    this.#pointed = time;
    this.#draw();
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const sample = move && !event.altKey && this.#samples[this.#chosen() + move];
    if (sample) this.#point(sample.time);
  }

  /**
   * How high each sample reaches on that line; line -1 is the axis.
   * @param {number} line
   */
  #heights(line) {
    return this.#samples.map(({ values }) => values
      .slice(this.#shape.stacked ? 0 : line, line + 1).reduce((sum, value) => sum + value, 0));
  }

  #draw() {
    const { lines } = this.#shape, { from, to, right } = this.#extent();
    if (this.#samples.length === 0 || right <= LEFT) return;
    const levels = valueTicks(Math.max(...lines.flatMap((_, line) => this.#heights(line))));
    /** @param {number} time */
    const x = (time) => LEFT + (right - LEFT) * (time - from) / (to - from);
    /** @param {number} value */
    const y = (value) => BOTTOM - (BOTTOM - TOP) * value / levels[levels.length - 1];
    const chosen = this.#samples[this.#chosen()];
    fill(this.#plot,
      levels.map((level) => [
        svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(level), y2: y(level) }),
        svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, compact(level))]),
      timeTicks(from, to, (right - LEFT) / LABEL_WIDTH).map((time) => [
        svg("line", { class: "grid", x1: x(time), x2: x(time), y1: BOTTOM, y2: BOTTOM + 4 }),
        svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": "middle" },
          clock(time).slice(0, 5))]),
      lines.map((_, line) => this.#curve(line, x, y)).reverse(),
      this.#pointed !== null && svg("line",
        { class: "cursor", x1: x(chosen.time), x2: x(chosen.time), y1: TOP, y2: BOTTOM }));
    update(this.#legend,
      lines.map(({ name, tone }, line) => h("span", { class: `key ${tone}` },
        name, " ", h("b", {}, count(chosen.values[line])))),
      h("span", { class: "faint" }, this.#pointed === null ? this.#caption : moment(chosen.time)));
  }

  /**
   * @param {number} line @param {(time: number) => number} x @param {(value: number) => number} y
   */
  #curve(line, x, y) {
    /** @param {number} index */
    const points = (index) => this.#heights(index).map((height, i) =>
      `${x(this.#samples[i].time).toFixed(1)},${y(height).toFixed(1)}`);
    return svg("g", { class: this.#shape.lines[line].tone },
      this.#shape.stacked &&
        svg("polygon", { points: [...points(line), ...points(line - 1).reverse()].join(" ") }),
      svg("polyline", { points: points(line).join(" ") }));
  }
}
