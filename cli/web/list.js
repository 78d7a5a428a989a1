// A sortable table of any length, of which only the rows on the screen exist.

import { h, render } from "./dom.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [style] Classes: ".wide", ".slim", ".number", and ".spare" to go first when space is short.
 * @property {(row: T) => import("./dom.js").Child} cell
 * @property {(row: T) => string | number} [order]
 */
/**
 * @typedef {object} Panel The details of one row.
 * @property {(element: HTMLElement) => void} draw
 * @property {(action: string, source: HTMLElement) => unknown} [act]
 * @property {() => void} [close]
 */
/**
 * @template T
 * @typedef {object} View
 * @property {string} title
 * @property {string} noun
 * @property {Column<T>[]} columns
 * @property {[number, 1 | -1]} sort The column and direction to start with.
 * @property {() => T[]} rows
 * @property {(row: T) => string} key
 * @property {(row: T) => string} text What a search looks through.
 * @property {[string, string, string]} empty A heading, advice and a command.
 * @property {(key: string, redraw: () => void) => Panel} open
 */

/** As in layout.css. */
const [ROW_PIXELS, HEAD_PIXELS] = [40, 32];
const ROWS_BEYOND = 3;
const collator = new Intl.Collator("en", { numeric: true });

/** @template T */
export class List {
  /** @type {string[]} The keys of all rows, in order. */
  keys = [];
  /** @type {string[]} Those of the rows that exist. */
  shown = [];
  cursor = "";
  /** @type {T[]} */
  #rows = [];

  /** @param {HTMLElement} element @param {View<T>} view */
  constructor(element, view) {
    this.element = element;
    this.view = view;
    this.column = view.sort[0];
    this.direction = view.sort[1];
  }

  /** Finds and sorts the rows. Returns how many there would be with no search. @param {string} search */
  arrange(search) {
    const { view } = this;
    const words = search.toLowerCase().split(/\s+/).filter(Boolean);
    const all = view.rows();
    const has = (/** @type {string} */ text) => words.every((word) => text.includes(word));
    const found = words.length ? all.filter((row) => has(view.text(row).toLowerCase())) : all;
    const order = view.columns[this.column].order ?? view.key;
    // Starting from the last order keeps equal rows in place, and makes the sort nearly linear.
    const places = new Map(this.keys.map((key, place) => [key, place]));
    const entries = found.map((row) => {
      const key = view.key(row);
      return { row, key, place: places.get(key) ?? places.size, value: order(row) };
    });
    entries.sort((a, b) => a.place - b.place);
    entries.sort((a, b) => this.direction * compare(a.value, b.value));
    this.#rows = entries.map((entry) => entry.row);
    this.keys = entries.map((entry) => entry.key);
    return all.length;
  }

  /** @param {string} selected The key of the row whose details are open. */
  draw(selected) {
    const { element, keys } = this;
    const fitting = Math.ceil(element.clientHeight / ROW_PIXELS);
    const top = Math.min(Math.floor(element.scrollTop / ROW_PIXELS), keys.length - fitting);
    const first = Math.max(0, top - ROWS_BEYOND);
    this.shown = keys.slice(first, first + fitting + 2 * ROWS_BEYOND);
    const cursor = keys[this.#place()];
    const rows = this.shown.map((key, offset) => {
      const row = this.#rows[first + offset];
      const cells = this.view.columns.map((it) =>
        h(`div${it.style ?? ""}`, { role: "gridcell" }, it.cell(row)),
      );
      const state = { "aria-rowindex": first + offset + 2, "aria-selected": key === selected };
      return h(
        "div",
        { role: "row", id: key === cursor ? "cursor" : undefined, "data-key": key, ...state },
        cells,
      );
    });
    const style = `height: ${keys.length * ROW_PIXELS}px; padding-top: ${first * ROW_PIXELS}px`;
    render(element, this.#heads(), h("div.rows", { role: "rowgroup", style }, rows));
    element.ariaRowCount = String(keys.length + 1);
    element.setAttribute("aria-activedescendant", "cursor");
  }

  #heads() {
    const heads = this.view.columns.map(({ title, style, order }, index) => {
      const sort =
        index !== this.column ? undefined : this.direction > 0 ? "ascending" : "descending";
      const label = order ? h("button", { type: "button", "data-column": index }, title) : title;
      return h(`div${style ?? ""}`, { role: "columnheader", "aria-sort": sort }, label);
    });
    return h("div.heads", { role: "row", "aria-rowindex": 1 }, heads);
  }

  /** @param {number} column */
  sortBy(column) {
    this.direction = column === this.column && this.direction > 0 ? -1 : 1;
    this.column = column;
  }

  /** Moves the cursor for a key such as "ArrowDown". Returns whether that key moves it. @param {string} key */
  move(key) {
    const { element, keys } = this;
    const page = Math.max(1, Math.floor(element.clientHeight / ROW_PIXELS) - 1);
    const steps = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    const step = new Map(Object.entries({ ...steps, Enter: 0 })).get(key);
    if (step === undefined || !keys.length) return false;
    const place = Math.max(0, Math.min(keys.length - 1, this.#place() + step));
    this.cursor = keys[place];
    const lowest = (place + 1) * ROW_PIXELS + HEAD_PIXELS - element.clientHeight;
    element.scrollTop = Math.min(Math.max(element.scrollTop, lowest), place * ROW_PIXELS);
    return true;
  }

  #place() {
    return Math.max(0, this.keys.indexOf(this.cursor));
  }
}

/** @param {string | number} a @param {string | number} b */
function compare(a, b) {
  return typeof a === "number" && typeof b === "number"
    ? a - b
    : collator.compare(String(a), String(b));
}
