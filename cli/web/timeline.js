// A job's tasks over time, with a row for each host.

import { h, muted, section } from "./dom.js";
import { counted, duration, number } from "./format.js";

/** @typedef {import("./job.js").Stint} Stint */

const HOSTS_SHOWN = 50;
const WIDTH = 1000;
/** In units of `WIDTH`: the least that shows, and the gap that tells neighbours apart. */
const [THINNEST, GAP] = [3, 2];
const MOST_LANES = 12;

/** @param {import("./job.js").Detail} job */
export function timeline(job) {
  if (!job.hosts.length) return section("Timeline", "", muted("No task has reached a host."));
  const answered = job.timeline.reduce(
    (sum, [, , , succeeded, failed]) => sum + succeeded + failed,
    0,
  );
  const isPartial = answered > 0 && answered < job.succeeded + job.failed;
  const from = isPartial ? Math.min(...job.timeline.map(([, start]) => start)) : 0;
  const to = Math.max(job.elapsed_seconds, from + 1e-6, ...job.timeline.map(([, , end]) => end));
  const stints = Map.groupBy(job.timeline, ([host]) => host);
  const size = (/** @type {import("./job.js").Share} */ it) =>
    it.succeeded + it.failed + it.running;
  const busiest = new Set(job.hosts.toSorted((a, b) => size(b) - size(a)).slice(0, HOSTS_SHOWN));

  const rows = job.hosts
    .filter((host) => busiest.has(host))
    .flatMap(({ name, succeeded, failed, running }) => {
      const label = `${name}: ${succeeded} succeeded, ${failed} failed, ${running} there now`;
      const tally = [number(succeeded), failed > 0 && h("span.failed", {}, ` + ${number(failed)}`)];
      return [
        h("bdi", { title: name }, name),
        bars(stints.get(name) ?? [], (time) => (WIDTH * (time - from)) / (to - from), label),
        h("span.tally", { title: label }, tally),
      ];
    });
  const axis = h(
    "div.axis",
    {},
    [from, (from + to) / 2, to].map((time) => h("span", {}, duration(time))),
  );
  const note = `${isPartial ? "the latest tasks" : "finished tasks"}, by host`;
  const rest = job.hosts.length - busiest.size;
  return section(
    "Timeline",
    note,
    h("div.timeline", {}, rows, axis),
    rest > 0 && muted(`And ${counted(rest, "host")} with fewer tasks.`),
  );
}

/**
 * Tasks that overlap in time go in lanes of their own.
 * @param {Stint[]} stints @param {(time: number) => number} scale @param {string} label
 */
function bars(stints, scale, label) {
  /** @type {number[]} Where each lane's last bar ends. */
  const ends = [];
  const paths = { accent: "", bad: "" };
  for (const [, start, end, , failed] of stints.toSorted((a, b) => a[1] - b[1])) {
    const [left, right] = [scale(start), scale(end)];
    // The times are the broker's, so one task may seem to start just before the last has ended.
    const free = ends.findIndex((last) => last <= left + (right - left) / 4);
    const lane =
      free >= 0 ? free : ends.length < MOST_LANES ? ends.length : ends.indexOf(Math.min(...ends));
    ends[lane] = right;
    const width = Math.max(right - left - GAP, THINNEST).toFixed(1);
    paths[failed ? "bad" : "accent"] +=
      `M${Math.min(left, WIDTH - THINNEST).toFixed(1)} ${lane + 0.07}h${width}v.86h-${width}z`;
  }
  const frame = {
    viewBox: `0 0 ${WIDTH} ${ends.length || 1}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return h(
    "svg",
    frame,
    Object.entries(paths).map(([tone, d]) => h(`path.${tone}`, { d })),
  );
}
