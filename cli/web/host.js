// One host: its load, tasks and attributes, and the actions of `jinni host`.

import { Subject, ask, reason } from "./api.js";
import { LoadChart } from "./chart.js";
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
  table,
  toast,
} from "./dom.js";
import { ago, bytes, capital, counted, duration, short, spell } from "./format.js";
import { amount, grid } from "./grid.js";

/** @typedef {import("./grid.js").Item} Item */
/** @typedef {import("./grid.js").Report} Report */

const TASKS_SHOWN = 50;
/** These are the node's own, or have a control above. */
const FIXED = ["name", "host_state", "broker_hosts", "broker_in_use", "load", "free_memory_gib"];

/** @param {Item} host */
export function hostState(host) {
  const state = String(host.attributes.host_state ?? "active");
  if (host.ended !== null) return badge("Gone", "bad");
  if (state === "active" && grid.glances.get(host.id)?.error) return badge("Silent", "warn");
  return badge(
    capital(state),
    state === "active" ? "good" : state === "drained" ? "plain" : "warn",
  );
}

/** Says why a host's report is missing or old. @param {Item | undefined} host @param {string} error */
export function absence(host, error) {
  const ended = host?.ended && `Its lease ended ${ago(host.ended)}: it has stopped, or is cut off.`;
  const text = ended || capital(error);
  return text && h("section", { "data-key": "absence" }, h("p.notice.bad", {}, text));
}

export class HostPanel {
  #chart = new LoadChart();

  /** @param {string} id @param {() => void} redraw */
  constructor(id, redraw) {
    this.id = id;
    /** @type {Subject<Report>} */
    this.subject = new Subject(`hosts/${encodeURIComponent(id)}`, redraw);
  }

  close() {
    this.subject.close();
    this.#chart.close();
  }

  /** @param {HTMLElement} element */
  draw(element) {
    const host = grid.items.get(this.id);
    const report = host?.ended === null ? this.subject.value : undefined;
    const header = panelHeader(
      host?.name ?? "Unknown host",
      host && hostState(host),
      ...actions(report),
    );
    const trouble = absence(host, this.subject.error);
    if (!host || !report) {
      render(element, header, trouble, host && attributes(host.attributes));
      return;
    }
    const edited = attributes(report.attributes, report.edits);
    render(
      element,
      header,
      trouble,
      summary(host, report),
      this.#chart.section(),
      slots(),
      tasks(report),
      edited,
    );
    this.#chart.draw(element, report.history, amount(host, "cores"), amount(host, "memory_gib"));
    // A field shows its default until someone types in it.
    find("#slots", HTMLInputElement, element).defaultValue = String(report.slots);
  }

  /** @param {string} action @param {HTMLElement} source */
  async act(action, source) {
    const field = (/** @type {string} */ name) => find(`#${name}`, HTMLInputElement);
    const name = source.dataset.name ?? "";
    if (action === "edit") {
      field("attribute").value = name;
      field("value").value = typed(this.subject.value?.attributes[name] ?? "");
      field("value").focus();
      field("value").select();
      return;
    }
    const change =
      action === "set"
        ? { set: `${field("attribute").value}=${field("value").value}` }
        : action === "slots"
          ? { set: `slots=${field("slots").value}` }
          : action === "unset"
            ? { unset: name }
            : action;
    try {
      /** @type {Report} */
      const report = await ask(`hosts/${encodeURIComponent(this.id)}`, change);
      this.subject.replace(report);
      if (source instanceof HTMLFormElement) source.reset();
      if (action === "unset") field("attribute").focus();
      const outcome =
        typeof change === "string"
          ? `is ${report.state}`
          : change.set
            ? `now has ${change.set}`
            : `no longer has an edit of ${name}`;
      if (report.warning) toast(report.warning, "bad");
      else toast(`${report.attributes.name} ${outcome}`, "good");
    } catch (error) {
      toast(reason(error), "bad");
    }
  }
}

/** What must be typed to get this value again. @param {import("./grid.js").Value} value */
function typed(value) {
  const isAmbiguous =
    typeof value === "string" && /^(true|false|-?[\d.]+(e-?\d+)?|['" ].*|.* )$/.test(value);
  return isAmbiguous ? `'${value}'` : spell(value);
}

/** @param {Report | undefined} report */
function actions(report) {
  if (!report) return [];
  const drain = { title: "Start no more tasks, and show when the running ones have finished" };
  return [
    report.state === "active"
      ? button("Pause", "pause", { title: "Start no more tasks" })
      : button("Resume", "resume", {}, ".solid"),
    button("Drain", "drain", { ...drain, "aria-disabled": report.state.startsWith("drain") }),
  ];
}

/** @param {Item} host @param {Report} report */
function summary(host, report) {
  const pairs = {
    Address: host.addresses[0] ?? "–",
    "Up for": duration(Math.floor(report.uptime_seconds)),
    Cache: `${bytes(report.cache_bytes)} of ${bytes(report.cache_quota)}`,
    Id: h("code", { title: host.id }, short(host.id)),
    Lease: grid.lost ? "Unknown" : "Held",
    Jinni: report.version,
  };
  return h("section", { "data-key": "summary" }, facts(pairs));
}

function slots() {
  const input = h("input", { id: "slots", type: "number", min: 0, max: 4096, required: "" });
  const label = h("label", { for: "slots" }, "Slots");
  const form = h("form", { "data-action": "slots" }, label, input, h("button", {}, "Apply"));
  return h("section", { "data-key": "slots", "data-own": "" }, form);
}

/** @param {Report} report */
function tasks(report) {
  const rows = report.running.slice(0, TASKS_SHOWN).map((task) => {
    const job = grid.jobs.get(`${task.job}.${task.user}`);
    const name = job ? h("a.clamp", { href: `#jobs/${job.key}` }, job.name) : short(task.job);
    return [name, task.task, task.slots || muted("Waiting"), duration(task.seconds)];
  });
  const note = `${report.busy_slots} of ${counted(report.slots, "slot")} busy`;
  const rest = report.tasks - rows.length;
  return section(
    "Running tasks",
    note,
    rows.length
      ? table(["Job", "Task", "Slots", "Running for"], rows)
      : muted("Nothing is running here."),
    rest > 0 && muted(`And ${rest} more, which began later.`),
  );
}

/**
 * @param {Item["attributes"]} values
 * @param {Report["edits"]} [edits] Present if they can be changed.
 */
export function attributes(values, edits) {
  const isEdited = (/** @type {string} */ name) => Object.hasOwn(edits ?? {}, name);
  const names = Object.keys(values).sort((a, b) => Number(isEdited(b)) - Number(isEdited(a)));
  const rows = names.map((name) => {
    const text = spell(values[name] ?? "");
    const about = (/** @type {string} */ verb) => ({
      "data-name": name,
      "aria-label": `${verb} ${name}`,
    });
    const replaced = isEdited(name) ? (edits?.[name] ?? null) : null;
    const mark =
      isEdited(name) &&
      badge(replaced === null ? "Edited" : `Edited from ${spell(replaced).slice(0, 24)}`, "accent");
    const controls = edits &&
      !FIXED.includes(name) && [
        isEdited(name) &&
          button("Unset", "unset", { ...about("Unset"), "data-key": "unset" }, ".quiet"),
        !Array.isArray(values[name]) && button("Edit", "edit", about("Edit"), ".quiet"),
      ];
    return [
      h("code", {}, name),
      h("span.clamp", { title: text }, h("bdi", {}, text), mark),
      h("span", {}, controls),
    ];
  });
  const input = (/** @type {string} */ id, /** @type {string} */ label) =>
    h("input", {
      id,
      placeholder: label,
      "aria-label": label,
      autocomplete: "off",
      spellcheck: false,
    });
  const fields = [input("attribute", "Name"), input("value", "Value"), h("button", {}, "Set")];
  const form =
    edits && h("form", { "data-action": "set", "data-key": "set", "data-own": "" }, fields);
  return section("Attributes", "for filters", form, table(["Name", "Value", ""], rows, names));
}
