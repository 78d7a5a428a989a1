// One job: its progress, timeline, failures and output.

import { Subject, ask, reason } from "./api.js";
import {
  badge,
  button,
  facts,
  find,
  h,
  muted,
  panelHeader,
  render,
  section,
  toast,
  track,
} from "./dom.js";
import { bytes, capital, duration, number, short } from "./format.js";
import { grid } from "./grid.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./grid.js").Job} Job */
/** @typedef {{ name: string, running: number, succeeded: number, failed: number, set_aside: string | null }} Share */
/** @typedef {[host: string, start: number, end: number, succeeded: number, failed: number]} Stint */
/**
 * @typedef {Job & { waiting: string[], hosts: Share[], timeline: Stint[], output: string,
 *   output_offset: number, failures: { task: number, host: string, message: string }[] }} Detail
 */

const NOTICES_SHOWN = 5;
const TONES = new Map(
  Object.entries({
    running: "accent",
    waiting: "warn",
    paused: "warn",
    done: "good",
    failed: "bad",
    lost: "bad",
    broken: "bad",
  }),
);

/** @param {Job} job */
export const isLive = (job) =>
  !["done", "failed", "cancelled", "lost", "broken"].includes(job.state);

/** @param {Job} job */
export const jobState = (job) => badge(capital(job.state), TONES.get(job.state) ?? "plain");

/** @param {Job} job */
export const progress = (job) =>
  track(
    job.tasks,
    isLive(job) ? "accent" : ["cancelled", "lost", "broken"].includes(job.state) ? "plain" : "good",
    job.succeeded,
    job.failed,
  );

export class JobPanel {
  /** @param {string} key @param {() => void} redraw */
  constructor(key, redraw) {
    this.key = key;
    /** @type {Subject<Detail>} */
    this.subject = new Subject(
      `jobs/${encodeURIComponent(key)}`,
      redraw,
      (job) => !isLive(job) && !job.running && job.state === grid.jobs.get(key)?.state,
    );
  }

  close() {
    this.subject.close();
  }

  /** @param {HTMLElement} element */
  draw(element) {
    const { value: detail, error } = this.subject;
    const listed = grid.jobs.get(this.key);
    const job = listed?.state === "lost" ? listed : (detail ?? listed);
    const isOpen = job && (isLive(job) || job.state === "broken");
    const cancel = isOpen && button("Cancel job", "cancel", {}, ".danger");
    const header = panelHeader(job?.name ?? "Unknown job", job && jobState(job), cancel);
    const trouble =
      error && h("section", { "data-key": "trouble" }, h("p.notice.bad", {}, capital(error)));
    const old = element.querySelector(".output");
    const isFollowing = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 8;
    render(
      element,
      header,
      trouble,
      detail && [summary(detail), timeline(detail), failures(detail), output(detail)],
    );
    const fresh = element.querySelector(".output");
    if (fresh && isFollowing) fresh.scrollTop = fresh.scrollHeight;
  }

  async act() {
    const dialog = find("#confirm", HTMLDialogElement);
    find("#doomed", HTMLElement).textContent = grid.jobs.get(this.key)?.name ?? "";
    dialog.returnValue = "";
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    if (dialog.returnValue !== "yes") return;
    find("#panel", HTMLElement).focus();
    try {
      const wasRunning = await ask(`jobs/${encodeURIComponent(this.key)}/cancel`, {});
      toast(wasRunning ? "The job is cancelled" : "The job had already ended", "good");
    } catch (error) {
      toast(reason(error), "bad");
    }
  }
}

/** @param {Detail} job */
function summary(job) {
  const pairs = {
    Succeeded: `${number(job.succeeded)} of ${number(job.tasks)}`,
    Failed: h(job.failed ? "span.failed" : "span", {}, number(job.failed)),
    "On hosts": number(job.running),
    Time: duration(job.elapsed_seconds),
    From: job.origin || "–",
    "Id and broker": h(
      "span",
      {},
      h("code", { title: job.id }, short(job.id)),
      ` on ${job.broker}`,
    ),
  };
  const aside = job.hosts
    .filter((host) => host.set_aside)
    .map((host) => `${host.name} is set aside: ${host.set_aside}`);
  const notices = [...job.waiting.map((it) => `Tasks wait: ${it}`), ...aside];
  const shown = notices
    .slice(0, NOTICES_SHOWN)
    .map((text) => h(job.running ? "p.notice.plain" : "p.notice", {}, text));
  const rest = notices.length > shown.length && muted(`And ${notices.length - shown.length} more.`);
  return h("section", { "data-key": "summary" }, progress(job), facts(pairs), shown, rest);
}

/** @param {Detail} job */
function failures(job) {
  const entries = job.failures.toReversed().map(({ task, host, message }, index) => {
    const title = h(
      "summary",
      {},
      h("span.failed", {}, `Task ${task}`),
      muted(" on "),
      h("bdi", {}, host),
    );
    const state = { "data-key": `${task} ${host}`, open: index === 0 ? "" : undefined };
    return h("details", state, title, h("pre", { tabindex: 0 }, message));
  });
  return entries.length > 0 && section("Failures", "the latest first", entries);
}

/** @param {Detail} job */
function output(job) {
  const note = job.output_offset ? `less its first ${bytes(job.output_offset)}` : "";
  const text = h("pre.output", { tabindex: 0, "aria-label": "Output" }, job.output);
  return section("Output", note, job.output ? text : muted("Its tasks have printed nothing."));
}
