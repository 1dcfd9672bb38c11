// Makes and updates elements. Every string becomes a text node; none is ever parsed as markup.

// Control characters, and those that would change the direction of the text after them.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

/** @param {string} text */
export function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(INVISIBLE, (character) =>
    `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`);
}

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(visible(String(child)))];
}

/**
 * @template {Element} E
 * @param {E} element @param {Record<string, unknown>} attributes @param {Child} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (name === "title" && value) element.setAttribute(name, visible(String(value)));
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * An attribute that is a function is a handler, such as `onclick`. False and null leave one out.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Record<string, unknown>} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Record<string, unknown>} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Somebody else's text, which may run right to left without moving its neighbours.
 * @param {string | null | undefined} text
 */
export function foreign(text) {
  return text ? h("bdi", {}, text) : null;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...nodesOf(children));
}

/**
 * What a node stands for. A button that has no `data-key` stands for what it says.
 * @param {Node} node
 */
function keyOf(node) {
  if (!(node instanceof HTMLElement)) return node.nodeName;
  const label = node.tagName === "BUTTON" ? node.ariaLabel ?? node.textContent : "";
  return `${node.tagName} ${node.dataset.key ?? label}`;
}

/**
 * Like fill(), but keeps the elements that are there, so that a refresh disturbs neither the focus,
 * a selection nor an open <details>. An element is kept only for one with the same key, so it never
 * comes to stand for something else. Of its handlers, only `onclick` is brought up to date.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  const fresh = nodesOf(children), spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const key = keyOf(node);
    if (!spare.get(key)?.push(node)) spare.set(key, [node]);
  }
  const nodes = fresh.map((node) => updated(spare.get(keyOf(node))?.pop(), node));
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving the node that has the focus would lose it, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node | undefined} node @param {Node} fresh @returns {Node} */
function updated(node, fresh) {
  if (!(node instanceof HTMLElement && fresh instanceof HTMLElement))
    return node?.isEqualNode(fresh) ? node : fresh;
  for (const name of node.getAttributeNames())
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = fresh.onclick;
  update(node, [...fresh.childNodes]);
  return node;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * A form whose fields go to `submit`, trimmed and without the empty ones.
 * @param {Record<string, unknown>} attributes @param {(values: Texts) => unknown} submit
 * @param {Child[]} children
 */
export function form(attributes, submit, ...children) {
  const element = h("form", { autocomplete: "off", spellcheck: "false", ...attributes }, children);
  element.onsubmit = (event) => {
    event.preventDefault();
    const values = [...new FormData(element)].map(([name, value]) => [name, String(value).trim()]);
    submit(Object.fromEntries(values.filter(([, value]) => value !== "")));
  };
  return element;
}
