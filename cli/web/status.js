// The top of the page: whether it is live, and the grid's totals.

import { badge, find, h, muted, render, track } from "./dom.js";
import { capital, counted, number } from "./format.js";
import { amount, grid, hosts, usedMemory } from "./grid.js";
import { isLive } from "./job.js";

/** @template T @param {T[]} rows @param {(row: T) => number} part */
const sum = (rows, part) => rows.reduce((total, row) => total + part(row), 0);

/** A headline and its explanation, if what the page shows is not current. */
function loss() {
  const since = grid.heard
    ? ` This is the grid as it was at ${new Date(grid.heard).toLocaleTimeString()}.`
    : "";
  if (grid.server === "restarted")
    return ["This link has expired.", `Open the one that jinni dashboard printed last.${since}`];
  if (grid.server === "silent")
    return [
      "Lost the dashboard's server.",
      `Still trying. If jinni dashboard has been restarted, open its new link.${since}`,
    ];
  if (grid.lost)
    return [
      grid.heard ? "Lost the grid." : "Cannot find the grid.",
      `${capital(grid.lost)}. Still trying.${since}`,
    ];
  return undefined;
}

export function drawStatus() {
  const lost = loss();
  const trouble = grid.troubles?.length
    ? ["Some jobs may be out of date.", capital(grid.troubles.join("; "))]
    : undefined;
  const alarm = lost ?? trouble;
  render(find("#alarm", HTMLElement), alarm && [h("strong", {}, alarm[0]), alarm[1]]);
  document.body.classList.toggle("stale", Boolean(lost));
  const pulse = lost
    ? badge("Offline", "bad")
    : grid.id
      ? badge("Live", "good")
      : badge("Connecting", "plain");
  render(
    find("#pulse", HTMLElement),
    grid.id && h("span.muted", {}, "Grid ", h("code", {}, grid.id)),
    pulse,
  );
}

/** @param {string} title @param {number} figure @param {string} unit @param {Element} foot */
function tile(title, figure, unit, foot) {
  const line = h(
    "p",
    {},
    h("b", {}, grid.heard ? number(figure) : "–"),
    grid.heard > 0 && muted(unit),
  );
  return h("div.card", {}, h("h2", {}, title), line, foot);
}

export function drawTotals() {
  const all = hosts();
  const present = all.filter((host) => host.ended === null);
  const active = present.filter((host) => !("host_state" in host.attributes));
  const total = (/** @type {string} */ name) => sum(present, (host) => amount(host, name));
  const [load, cores, memory, used] = [
    total("load"),
    total("cores"),
    total("memory_gib"),
    sum(present, usedMemory),
  ];
  const [resting, gone] = [present.length - active.length, all.length - present.length];
  const slots = counted(
    sum(active, (host) => amount(host, "slots")),
    "slot",
  );
  const notes = [
    slots,
    resting && `${number(resting)} paused or drained`,
    gone && `${number(gone)} gone`,
  ];
  const jobs = [...grid.jobs.values()].filter(isLive);
  const left = sum(jobs, (job) => job.tasks - job.succeeded - job.failed);
  render(
    find("#totals", HTMLElement),
    tile("Hosts", active.length, "active", h("small", {}, notes.filter(Boolean).join(" · "))),
    tile("Jobs", jobs.length, "running", h("small", {}, `${counted(left, "task")} to go`)),
    tile("Load", load, `of ${counted(cores, "core")}`, track(cores, "accent", load)),
    tile("Memory", used, `of ${number(memory)} GiB`, track(memory, "teal", used)),
  );
}
