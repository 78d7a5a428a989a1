// Building and updating elements. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const SVG_TAGS = ["svg", "path"];
const TOAST_MS = 6000;

/**
 * @param {string} spec A tag and its classes, such as "span.muted".
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) setAttribute(element, name, String(value));
  }
  element.append(...nodes(children.flat()));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/** @param {HTMLElement | SVGElement} element @param {string} name @param {string} value */
function setAttribute(element, name, value) {
  // The content security policy allows styles only through the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Node | undefined} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes `parent`'s children like `wanted`, and touches only what differs, so that focus, selection
 * and scrolling survive. An element with `data-key` is never reused for another key, and one with
 * `data-own` is left as it is.
 * @param {Element} parent
 * @param {...(Child | Child[])} wanted
 */
export function render(parent, ...wanted) {
  const fresh = nodes(wanted.flat());
  const keys = new Set(fresh.map(keyOf));
  for (const old of [...parent.children]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (old?.nodeName === node.nodeName && keyOf(old) === keyOf(node)) update(old, node);
    else if (old && !keyOf(old) && !keyOf(node)) old.replaceWith(node);
    else parent.insertBefore(node, old ?? null);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild?.remove();
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof HTMLElement || old instanceof SVGElement) || !(fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-own")) {
    // Whether a `details` is open is the reader's choice.
    const gone = old.getAttributeNames().filter((it) => it !== "open" && !fresh.hasAttribute(it));
    gone.forEach((name) => old.removeAttribute(name));
    for (const { name, value } of fresh.attributes) {
      if (name !== "open" && old.getAttribute(name) !== value) setAttribute(old, name, value);
    }
    render(old, [...fresh.childNodes]);
  }
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} within
 */
export function find(selector, kind, within = document) {
  const element = within.querySelector(selector);
  if (element instanceof kind) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} text @param {string} tone */
export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text);

/** @param {number} whole @param {string} tone @param {...number} parts The second is for failures. */
export function track(whole, tone, ...parts) {
  const width = (/** @type {number} */ part) =>
    `width: ${(100 * part) / Math.max(whole, part, 1e-9)}%`;
  const shown = parts.filter((part, index) => part > 0 || index === 0);
  return h(
    `span.track.${tone}`,
    {},
    shown.map((part) => h("i", { style: width(part) })),
  );
}

/** @param {Element} bar @param {...Child} label */
export const meter = (bar, ...label) => h("span.meter", {}, bar, h("span", {}, label));

/** @param {Child} text */
export const muted = (text) => h("span.muted", {}, text);

/** @param {string} label @param {string} action @param {Attributes} more @param {string} style */
export const button = (label, action, more = {}, style = "") =>
  h(`button${style}`, { type: "button", "data-action": action, ...more }, label);

/** @param {string} title @param {string} note @param {...(Child | Child[])} content */
export const section = (title, note, ...content) =>
  h("section", { "data-key": title }, h("h3", {}, title, note && muted(note)), ...content);

/** @param {Record<string, Child>} pairs */
export function facts(pairs) {
  const entries = Object.entries(pairs);
  return h(
    "dl.facts",
    {},
    entries.map(([name, it]) => h("div", {}, h("dt", {}, name), h("dd", {}, it))),
  );
}

/** @param {string[]} heads @param {Child[][]} rows @param {string[]} keys */
export function table(heads, rows, keys = []) {
  const head = h(
    "tr",
    {},
    heads.map((title) => h("th", { scope: "col" }, title)),
  );
  const body = rows.map((cells, index) =>
    h(
      "tr",
      { "data-key": keys[index] },
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

/** @param {string} title @param {Child} state @param {...Child} actions */
export function panelHeader(title, state, ...actions) {
  const close = button("✕", "close", { "aria-label": "Close", "data-key": "close" }, ".quiet");
  const name = h("h2", { title }, h("bdi", {}, title));
  return h("header", { "data-key": "header" }, name, state, h("div.actions", {}, actions, close));
}

let toastTimer = 0;

/** @param {string} text @param {"good" | "bad"} tone */
export function toast(text, tone) {
  const element = find("#toast", HTMLElement);
  element.className = `toast ${tone}`;
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), TOAST_MS);
}
