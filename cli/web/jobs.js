// The list of jobs.

import { h, meter, muted } from "./dom.js";
import { ago, duration, number, short } from "./format.js";
import { grid } from "./grid.js";
import { JobPanel, jobState, progress } from "./job.js";

/** @typedef {import("./grid.js").Job} Job */

/** @type {import("./list.js").View<Job>} */
export const jobsView = {
  title: "Jobs",
  noun: "job",
  sort: [7, -1],
  columns: [
    {
      title: "Job",
      style: ".wide",
      cell: (job) => h("span.strong", { title: job.name }, job.name),
      order: (job) => job.name,
    },
    { title: "State", style: ".slim", cell: jobState, order: (job) => job.state },
    {
      title: "Progress",
      style: ".wide",
      cell: (job) =>
        meter(progress(job), number(job.succeeded + job.failed), muted(` / ${number(job.tasks)}`)),
      order: (job) => (job.succeeded + job.failed) / Math.max(job.tasks, 1),
    },
    {
      title: "Failed",
      style: ".slim.spare",
      cell: (job) => (job.failed ? h("span.failed", {}, number(job.failed)) : muted(0)),
      order: (job) => job.failed,
    },
    { title: "Id", style: ".slim.spare", cell: (job) => h("code.muted", {}, short(job.id)) },
    {
      title: "From",
      style: ".spare",
      cell: (job) => muted(job.origin),
      order: (job) => job.origin,
    },
    {
      title: "Time",
      style: ".slim.number",
      cell: (job) => duration(job.elapsed_seconds),
      order: (job) => job.elapsed_seconds,
    },
    {
      title: "Began",
      style: ".slim.number",
      cell: (job) => muted(ago(job.began)),
      order: (job) => job.began,
    },
  ],
  rows: () => [...grid.jobs.values()],
  key: (job) => job.key,
  text: (job) => [job.name, job.id, job.state, job.origin, job.broker].join(" "),
  empty: [
    "No jobs yet",
    "Running and recent jobs are listed here, from every broker. Try this one.",
    "jinni pi",
  ],
  open: (key, redraw) => new JobPanel(key, redraw),
};
