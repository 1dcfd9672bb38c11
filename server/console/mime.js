// Finds the words in a message, for a person who must judge it. Damaged or cut input gives what can
// be read of it. Until it is decoded, a message is a string with one character for each byte.

const DEEPEST = 10, MOST_PARTS = 100;

/** @type {Texts} */
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: "\"", apos: "'", nbsp: " " };

// Names of charsets that mail has, and that browsers know by another.
/** @type {Texts} */
const CHARSETS = { cp932: "shift_jis", cp936: "gbk", cp949: "euc-kr", cp950: "big5" };

/** @typedef {{type: string, name?: string, text?: string}} Part Only a text part has `text`. */

/** @param {string} header @param {string} name */
function fieldOf(header, name) {
  return new RegExp(`^${name}[ \\t]*:(.*)`, "im").exec(header)?.[1].trim() ?? "";
}

/** @param {string} value @param {string} name */
function parameterOf(value, name) {
  const [, quoted, bare] =
    new RegExp(`;\\s*${name}=(?:"([^"]*)"|([^;\\s]*))`, "i").exec(value) ?? [];
  return quoted ?? bare;
}

/** @param {string} body @param {string} encoding */
function unwrapped(body, encoding) {
  if (/^quoted-printable/i.test(encoding))
    return body.replace(/=[ \t]*\n/g, "")
      .replace(/=([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  if (!/^base64/i.test(encoding)) return body;
  const digits = body.replace(/[^A-Za-z0-9+/]/g, "");
  return atob(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
}

/** @param {string} bytes */
function decoded(bytes, charset = "utf-8") {
  const array = Uint8Array.from(bytes, (byte) => byte.charCodeAt(0));
  try {
    return new TextDecoder(CHARSETS[charset.toLowerCase()] ?? charset).decode(array);
  } catch {
    return new TextDecoder().decode(array); // The browser does not know the charset.
  }
}

/**
 * A file's name, in the pieces of RFC 2231 or in the encoded words that Outlook writes.
 * @param {string} value @param {string} name
 */
function nameOf(value, name) {
  const pieces = [...value.matchAll(
    new RegExp(`;\\s*${name}(?=\\*)(?:\\*\\d+)?(\\*?)=(?:"([^"]*)"|([^;\\s]*))`, "gi"))];
  const joined = pieces.map(([, escaped, quoted, bare]) => (quoted ?? bare).replace(
    /%([0-9a-f]{2})/gi, (all, hex) => escaped ? String.fromCharCode(parseInt(hex, 16)) : all));
  const [, charset, bytes] = /^(?:([\w-]*)'[\w-]*')?(.*)/s.exec(joined.join("")) ?? [];
  const text = pieces.length > 0 ? bytes : parameterOf(value, name);
  return text && decoded(text, charset).replace(/(?<=\?=)\s+(?==\?)/g, "").replace(
    /=\?([^?*]+)(?:\*[^?]*)?\?([bq])\?([^?]*)\?=/gi, (_, label, kind, word) => decoded(
      unwrapped(word.replaceAll("_", " "), /b/i.test(kind) ? "base64" : "quoted-printable"), label));
}

/** @param {string} entity @param {string} name */
function character(entity, name) {
  const code = name.startsWith("#") ? Number(`0${name.slice(1)}`) : NaN;
  return code <= 0x10ffff ? String.fromCodePoint(code) : ENTITIES[name] ?? entity;
}

/**
 * The result is only ever shown as text. A link's target is kept, as it often gives spam away.
 * @param {string} html
 */
function wordsOf(html) {
  return html.replace(/<(style|script)\b.*?(?:<\/\1|$)[^<>]*>?/gis, "").replace(/\s+/g, " ")
    .replace(/<[a-z/!][^<>]*>/gi, (tag) => {
      const target = /^<a .*?href ?= ?["']?([^"' >]+)/i.exec(tag)?.[1];
      if (target) return `[${target}] `;
      return /^<\/?(br|p|div|tr|li|h\d)\b/i.test(tag) ? "\n" : "";
    })
    .replace(/&(#?\w+);/g, character).replace(/ ?\n\s*/g, "\n");
}

/** @param {string} entity Its lines end in a bare LF. @param {Part[]} parts */
function addParts(entity, parts, depth = 0) {
  const end = `\n${entity}\n\n`.indexOf("\n\n"), body = entity.slice(end + 1);
  const header = entity.slice(0, end).replace(/\n[ \t]/g, " ");
  const contentType = fieldOf(header, "Content-Type");
  const type = contentType.split(";")[0].trim().toLowerCase() || "text/plain";
  const boundary = parameterOf(contentType, "boundary"), multipart = type.startsWith("multipart/");
  const pieces = multipart && boundary ? `\n${body}`.split(`\n--${boundary}`).slice(1) : [];
  if (depth < DEEPEST && pieces.length > 0) {
    for (const piece of pieces)
      if (!piece.startsWith("--") && parts.length < MOST_PARTS)
        addParts(piece.slice(piece.indexOf("\n") + 1), parts, depth + 1);
  } else if (depth < DEEPEST && type === "message/rfc822") {
    addParts(body, parts, depth + 1);
  } else if (multipart || /^(text|message)\//.test(type)) {
    const text = decoded(unwrapped(body, fieldOf(header, "Content-Transfer-Encoding")),
      parameterOf(contentType, "charset"));
    parts.push({ type, text: (type === "text/html" ? wordsOf(text) : text).trim() });
  } else {
    const name = nameOf(fieldOf(header, "Content-Disposition"), "filename")
      ?? nameOf(contentType, "name");
    parts.push({ type, name });
  }
}

/** @param {Uint8Array} message */
export function partsOf(message) {
  /** @type {Part[]} */
  const parts = [];
  const bytes = Array.from(message, (byte) => String.fromCharCode(byte)).join("");
  addParts(bytes.replaceAll("\r\n", "\n"), parts);
  return parts;
}
