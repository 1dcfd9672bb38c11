// Hold, release, retry, reroute, bounce and delete: a dry run, a confirmation, and then progress.

import { get, request, session } from "./api.js";
import { openDialog } from "./dialog.js";
import { fill, foreign, form, h } from "./dom.js";
import { describeFilter } from "./filter.js";
import { capitalized, count, counted } from "./format.js";
import { command, field, problem, select, subtext } from "./parts.js";
import { runningZones } from "./status.js";

const MOST_NAMED = 3;

/** @type {Record<string, {past: string, effect: string, final?: boolean}>} */
const ACTIONS = {
  hold: { past: "held", effect: "Held mail is not sent, and does not expire." },
  release: { past: "released", effect: "Held mail gets its old due time back." },
  retry: { past: "retried", effect: "Deferred mail becomes due now. Held mail stays held." },
  reroute: { past: "rerouted", effect: "The mail moves to another zone, with its due time." },
  bounce: { past: "bounced", final: true,
    effect: "The mail is rejected, and its senders are told. This cannot be undone." },
  delete: { past: "deleted", final: true,
    effect: "The mail is removed, and nobody is told. This cannot be undone." },
};

/** Those that this token's holder is offered. */
export function openVerbs() {
  if (!session.tenant) return Object.keys(ACTIONS);
  return session.paused ? [] : ["retry", "bounce", "delete"];
}

/** @returns {Tally} */
const noTally = () => ({ examined: 0, changed: 0, unchanged: 0, busy: 0 });

/**
 * Repeats the request to the cursor's end, adding to `tally`. A stop waits for the request that is
 * under way, so that the tally stays true. Returns whether it got to the end.
 * @param {string} verb @param {object} order @param {Tally} tally
 * @param {() => boolean} goOn Called after each request.
 */
async function walk(verb, order, tally, goOn) {
  let cursor;
  do {
    /** @type {Tally & {cursor: string | null}} */
    const answer = await request("POST", `queue/actions/${verb}`, { ...order, cursor });
    for (const key of /** @type {(keyof Tally)[]} */ (Object.keys(tally)))
      tally[key] += answer[key];
    cursor = answer.cursor;
  } while (goOn() && cursor);
  return !cursor;
}

/** @param {Tally} tally */
function leftAlone({ unchanged, busy }) {
  return [
    unchanged > 0 && subtext(`Left alone, as this does not apply to them: ${count(unchanged)}.`),
    busy > 0 && subtext(`Left alone, as being sent or with another node: ${count(busy)}.`)];
}

/**
 * Names the first recipients that match. If that fails, so does the dry run, which says why.
 * @param {Texts} filter
 */
function sampleOf(filter) {
  const element = h("p", { class: "sample" });
  get("queue/messages", { ...filter, limit: String(MOST_NAMED + 1) }).then(({ rows, cursor }) => {
    /** @type {Row[]} */
    const named = rows.slice(0, MOST_NAMED);
    fill(element, named.map(({ recipient }, i) => [i > 0 ? ", " : "Mail to ", foreign(recipient)]),
      named.length > 0 && (rows.length > MOST_NAMED || cursor) && ", …");
  }, () => {});
  return element;
}

class ActionDialog {
  #status = h("div", { class: "outcome", role: "status" });
  #yes = h("button", { disabled: true });
  #no = h("button", { type: "button", onclick: () => this.#dismiss() }, "Cancel");
  /** @type {Tally} The latest dry run's. */
  #forecast = noTally();
  /** @type {"asking" | "running" | "stopping" | "over"} */
  #phase = "asking";
  #verb; #filter; #action; #zone; #fields; #dialog;

  /** @param {string} verb @param {Texts} filter @param {() => void} changed */
  constructor(verb, filter, changed) {
    this.#verb = verb;
    this.#filter = Object.keys(filter).length > 0 ? filter : { all: true };
    this.#action = ACTIONS[verb];
    this.#yes.className = this.#action.final ? "danger" : "primary";
    const zones = runningZones();
    this.#zone = verb !== "reroute" ? null
      : select({ name: "toZone", onchange: () => this.#rehearse() }, [["", "Choose…"], ...zones]);
    this.#fields = h("fieldset", {}, this.#zone && field("To the zone", this.#zone),
      field(verb === "bounce" ? "Reason, for the notice (optional)" : "Reason (optional)",
        h("input", { name: "reason" })));
    this.#dialog = openDialog(`${capitalized(verb)} mail`, form({}, (values) => this.#run(values),
      h("p", {}, this.#action.effect), describeFilter(filter), sampleOf(filter), this.#fields,
      this.#status, h("div", { class: "tools" }, this.#no, this.#yes)));
    this.#dialog.addEventListener("cancel", (event) => {
      event.preventDefault();
      this.#dismiss();
    });
    this.#dialog.addEventListener("close", () => this.#phase === "asking" || changed());
    // In the reason's field, one Enter too many would confirm.
    if (this.#action.final) this.#no.focus();
    this.#rehearse();
  }

  #dismiss() {
    if (this.#phase === "running") this.#phase = "stopping";
    else if (this.#phase !== "stopping") this.#dialog.close();
  }

  async #rehearse() {
    const tally = this.#forecast = noTally(), toZone = this.#zone?.value;
    const wanted = () => this.#dialog.open && this.#forecast === tally;
    this.#yes.disabled = true;
    fill(this.#yes, capitalized(this.#verb));
    fill(this.#status, toZone === "" ? "Choose a zone to count the mail." : "Counting…");
    if (toZone === "") return;
    try {
      await walk(this.#verb, { ...this.#filter, toZone, dryRun: true }, tally, () => {
        if (wanted()) fill(this.#status, `Counting… ${count(tally.changed)} so far`);
        return wanted();
      });
      if (wanted()) this.#offer(tally);
    } catch (error) {
      if (wanted()) fill(this.#status, problem(error));
    }
  }

  /** @param {Tally} tally */
  #offer(tally) {
    const amount = counted(tally.changed, "recipient"), any = tally.changed > 0;
    fill(this.#status, h("b", {}, `${any ? amount : "Nothing"} would be ${this.#action.past}.`),
      leftAlone(tally),
      any && !("id" in this.#filter) &&
        subtext("So would matches that arrive before you confirm."));
    if (any) fill(this.#yes, `${capitalized(this.#verb)} ${amount}`);
    this.#yes.disabled = !any;
  }

  /** @param {Texts} values */
  async #run(values) {
    const tally = noTally();
    const progress = h("progress", { max: this.#forecast.examined, value: 0 });
    const summary = () =>
      h("b", {}, `${counted(tally.changed, "recipient")} ${this.#action.past}.`);
    this.#phase = "running";
    this.#fields.disabled = this.#yes.disabled = this.#yes.hidden = true;
    fill(this.#no, "Stop");
    this.#no.focus();
    fill(this.#status, summary(), progress);
    try {
      const whole = await walk(this.#verb, { ...this.#filter, ...values }, tally, () => {
        progress.value = tally.examined;
        fill(this.#status, summary(), progress);
        return this.#phase === "running" && this.#dialog.open;
      });
      fill(this.#status, whole ? "Done: " : "Stopped: ", summary(), leftAlone(tally));
    } catch (error) {
      fill(this.#status, "Interrupted: at least ", summary(), problem(error));
    }
    this.#phase = "over";
    fill(this.#no, "Close");
  }
}

/**
 * An empty filter stands for the whole queue.
 * @param {string} verb @param {Texts} filter @param {() => void} changed
 */
export function actionButton(verb, filter, changed, text = capitalized(verb)) {
  return command(text, () => new ActionDialog(verb, filter, changed),
    { class: ACTIONS[verb].final && "final" });
}

/** @param {string[]} verbs @param {Texts} filter @param {() => void} changed */
export function actionButtons(verbs, filter, changed) {
  return h("div", { class: "group" }, verbs.map((verb) => actionButton(verb, filter, changed)));
}
