// Numbers and times as people read them. Times are local, and ages go by the relay's clock.

// Making a format costs far more than using it, and toLocaleString() makes one each time.
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

let clockLead = 0;

/** @param {string} time What the relay's clock says now. */
export function setRelayTime(time) {
  clockLead = Date.parse(time) - Date.now();
}

/** @param {number} value */
export function count(value) {
  return (Math.abs(value) < 10 ? TENTHS : WHOLE).format(value);
}

/** @param {number} value */
export function compact(value) {
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

/** @param {number} value @param {string} noun */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} size */
export function bytes(size) {
  if (size < 1000) return counted(size, "byte");
  return size < 1e6 ? `${count(size / 1e3)} kB` : `${count(size / 1e6)} MB`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (minutes === 0) return `${seconds} s`;
  if (hours === 0) return `${minutes} min`;
  if (hours < 24) return `${hours} h ${minutes % 60} min`;
  return `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/**
 * In milliseconds; negative for what is to come.
 * @param {string} time
 */
export function age(time) {
  return Date.now() + clockLead - Date.parse(time);
}

/** @param {string} time */
export function relative(time) {
  const ms = age(time);
  return ms > -1000 ? `${duration(ms)} ago` : `in ${duration(-ms)}`;
}

/** @param {number} value */
const padded = (value) => String(value).padStart(2, "0");

/** @param {string | number} time */
export function clock(time) {
  const date = new Date(time);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(padded).join(":");
}

/**
 * With the date, unless that is today.
 * @param {string | number} time
 */
export function moment(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return clock(time);
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(padded).join("-");
  return `${day} ${clock(time)}`;
}

/** @param {string} word */
export function capitalized(word) {
  return word.charAt(0).toUpperCase() + word.slice(1);
}
