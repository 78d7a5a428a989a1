// Puts the page together: which view is shown, when it is drawn, and what clicks and keys do.

import { find, h, render } from "./dom.js";
import { number } from "./format.js";
import { grid, keepGlancing, stayCurrent } from "./grid.js";
import { hostsView } from "./hosts.js";
import { jobsView } from "./jobs.js";
import { List } from "./list.js";
import { servicesView } from "./services.js";
import { drawStatus, drawTotals } from "./status.js";
import { transfersView } from "./transfers.js";

const THEMES = ["auto", "light", "dark"];

const table = find("#list", HTMLElement);
const aside = find("#panel", HTMLElement);
const search = find("#search", HTMLInputElement);
const lists = new Map(
  Object.entries({
    hosts: new List(table, hostsView),
    jobs: new List(table, jobsView),
    transfers: new List(table, transfersView),
    services: new List(table, servicesView),
  }),
);

/** The address ends in `#tab` or `#tab/selected`. */
let [tab, selected] = ["", ""];
let [list] = lists.values();
/** @type {import("./list.js").Panel | undefined} */
let panel;
let [frame, hasNews] = [0, false];

/** Draws the list at the next frame. Scrolling needs no more than that. */
function repaint() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    const start = performance.now();
    if (hasNews) drawAroundList();
    hasNews = false;
    list.draw(selected);
    performance.clearMeasures();
    performance.measure("draw", { start });
  });
}

function redraw() {
  hasNews = true;
  repaint();
}

function drawAroundList() {
  const { view } = list;
  drawStatus();
  drawTotals();
  const links = [...lists].map(([name, it]) =>
    h("a", { href: `#${name}`, "aria-current": name === tab && "page" }, it.view.title),
  );
  render(find("#tabs", HTMLElement), links);
  const [all, found] = [list.arrange(search.value), list.keys.length];
  render(find("#title", HTMLElement), view.title);
  render(
    find("#count", HTMLElement),
    all > 0 && `${found < all ? `${number(found)} of ` : ""}${number(all)}`,
  );

  const isKnown = grid.heard > 0 && (tab !== "jobs" || grid.troubles);
  const [heading, advice, command] = all
    ? [`No ${view.noun} matches`, "A search looks for each of its words. Esc clears it."]
    : isKnown
      ? view.empty
      : ["Looking for the grid", "This page fills in as soon as it answers."];
  const empty = find("#empty", HTMLElement);
  render(empty, h("h3", {}, heading), h("p.muted", {}, advice), command && h("code", {}, command));
  [empty.hidden, table.hidden, aside.hidden] = [found > 0, found === 0, !panel];
  panel?.draw(aside);
}

function route() {
  const [name, key = ""] = location.hash.slice(1).split("/");
  const next = lists.has(name) ? name : "hosts";
  if (next === tab && key === selected) return;
  if (next !== tab) [search.value, table.scrollTop] = ["", 0];
  [tab, selected, list] = [next, key, lists.get(next) ?? list];
  document.title = `${list.view.title} · Jinni`;
  panel?.close?.();
  aside.replaceChildren();
  panel = key ? list.view.open(key, redraw) : undefined;
  list.cursor = key || list.cursor;
  // At once, so that what takes the focus next is there.
  drawAroundList();
  repaint();
}

/** @param {string} hash @param {HTMLElement} focus */
function go(hash, focus) {
  location.hash = hash;
  route();
  focus.focus();
}

/** @param {KeyboardEvent} event Returns whether the key has been used. */
function onKey({ key, target }) {
  if (target === search && ["Escape", "Enter", "ArrowDown"].includes(key)) {
    if (key === "Escape") search.value = "";
    drawAroundList();
    table.focus();
  } else if (key === "Escape") go(tab, table);
  else if (target instanceof HTMLInputElement) return false;
  else if (key === "/") search.focus();
  else if (key === "?") find("#keys", HTMLDialogElement).showModal();
  else if (/^[1-4]$/.test(key)) go([...lists.keys()][Number(key) - 1], table);
  else if ((target === table || target === document.body) && list.move(key)) {
    if (key === "Enter") go(`${tab}/${list.cursor}`, aside);
    else table.focus();
  } else return false;
  return true;
}

/** @param {string} theme */
function wear(theme) {
  document.documentElement.dataset.theme = theme;
  render(find("#theme", HTMLElement), `Theme: ${theme}`);
  localStorage.setItem("theme", theme);
  redraw();
}

/** @param {Event} event @param {string} selector */
function source(event, selector) {
  const element = event.target instanceof Element && event.target.closest(selector);
  return element instanceof HTMLElement ? element : undefined;
}

addEventListener("keydown", (event) => {
  const isOurs = !event.ctrlKey && !event.metaKey && !event.altKey && !source(event, "dialog");
  if (isOurs && onKey(event)) {
    event.preventDefault();
    repaint();
  }
});

addEventListener("click", (event) => {
  const [row, button] = [source(event, ".rows [data-key]"), source(event, "button")];
  if (row) go(`${tab}/${row.dataset.key}`, table);
  if (!button || button.ariaDisabled === "true") return;
  const { action, column } = button.dataset;
  button.closest("dialog")?.close(button.getAttribute("value") ?? "");
  if (column) list.sortBy(Number(column));
  else if (action === "close") go(tab, table);
  else if (action) panel?.act?.(action, button);
  else if (button.id === "help") find("#keys", HTMLDialogElement).showModal();
  else if (button.id === "theme") {
    wear(
      THEMES[(THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1) % THEMES.length],
    );
  }
  redraw();
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = source(event, "form");
  if (form) panel?.act?.(form.dataset.action ?? "", form);
});

addEventListener("hashchange", route);
addEventListener("resize", redraw);
search.addEventListener("input", redraw);
table.addEventListener("scroll", repaint, { passive: true });

wear(localStorage.getItem("theme") ?? THEMES[0]);
route();
void stayCurrent(redraw);
void keepGlancing(() => (tab === "hosts" || tab === "transfers" ? list.shown : []), redraw);
