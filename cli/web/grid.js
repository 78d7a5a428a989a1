// The page's copy of the grid, kept current by the server's stream of changes.

import { Refusal, follow, pause } from "./api.js";

/** @typedef {boolean | number | string | string[]} Value */
/**
 * @typedef {object} Item
 * @property {string} id
 * @property {string} name
 * @property {string[]} types
 * @property {string[]} addresses
 * @property {Record<string, Value | undefined>} attributes
 * @property {number | null} ended When its lease ended, if it has.
 */
/**
 * @typedef {{ key: string, id: string, name: string, state: string, origin: string, broker: string,
 *   tasks: number, queued: number, running: number, succeeded: number, failed: number,
 *   began: number, elapsed_seconds: number, slot_seconds: number }} Job
 */
/**
 * @typedef {{ outgoing: boolean, peer: string | null, size: number, bytes: number,
 *   age_seconds: number, seconds: number, ended: boolean }} Transfer
 */
/** @typedef {{ age_seconds: number, load: number, free_memory_gib: number }} Sample */
/**
 * @typedef {object} Report What a host says of itself.
 * @property {string} state
 * @property {number} slots
 * @property {number} busy_slots
 * @property {number} tasks
 * @property {Record<string, Value>} attributes
 * @property {Record<string, Value | null>} edits
 * @property {{ job: string | null, user: string | null, task: number, seconds: number, slots: number }[]} running
 * @property {Sample[]} history
 * @property {Transfer[]} transfers
 * @property {number} received_bytes
 * @property {number} sent_bytes
 * @property {number} cache_bytes
 * @property {number} cache_quota
 * @property {number} uptime_seconds
 * @property {string} version
 * @property {string} [warning] What is amiss with a change that has been made.
 */
/**
 * @typedef {{ drop?: string, patch?: string, attributes?: Record<string, Value | null>,
 *   put?: Item & { ended_seconds: number | null } }} ItemChange
 */
/** @typedef {{ drop?: string, put?: Job & { age_seconds: number } }} JobChange */

/** The server speaks twice a second. */
const SILENCE_MS = 6000;
/** With no news, only the ages on the page need drawing. */
const AGEING_MS = 900;
const HOSTS_AT_ONCE = 128;
export const HOST = "jinni.v1.Compute";

export const grid = {
  id: "",
  /** @type {"connecting" | "connected" | "silent" | "restarted"} */
  server: "connecting",
  /** Why no lookup is in reach; empty if one is. */
  lost: "",
  /** When the grid was last heard. */
  heard: 0,
  /** @type {string[] | undefined} Why some jobs are not known; absent until the brokers are asked. */
  troubles: undefined,
  /** @type {Map<string, Item>} */
  items: new Map(),
  /** @type {Map<string, Job>} */
  jobs: new Map(),
  /** @type {Map<string, { report?: Report, error?: string }>} Of the hosts that are on the screen. */
  glances: new Map(),
};

export const hosts = () => [...grid.items.values()].filter((item) => item.types.includes(HOST));

/** @param {Item} item @param {string} name */
export function amount(item, name) {
  const value = item.attributes[name];
  return typeof value === "number" ? value : 0;
}

/** @param {Item} host In GiB. */
export const usedMemory = (host) =>
  Math.max(0, amount(host, "memory_gib") - amount(host, "free_memory_gib"));

/** @param {number} seconds */
const before = (seconds) => Date.now() - seconds * 1000;

/** @param {ItemChange} change */
function changeItem({ drop, put, patch, attributes }) {
  if (drop) grid.items.delete(drop);
  if (put) {
    const ended = put.ended_seconds === null ? null : before(put.ended_seconds);
    // With no prototype, an attribute may be called `constructor` or `__proto__`.
    grid.items.set(put.id, {
      ...put,
      ended,
      attributes: Object.setPrototypeOf(put.attributes, null),
    });
  }
  const patched = grid.items.get(patch ?? "")?.attributes ?? {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null) delete patched[name];
    else patched[name] = value;
  }
}

/** @param {JobChange} change */
function changeJob({ drop, put }) {
  if (drop) grid.jobs.delete(drop);
  if (put)
    grid.jobs.set(put.key, {
      ...put,
      began: grid.jobs.get(put.key)?.began ?? before(put.age_seconds),
    });
}

/**
 * Ends with an error, unless the page has been hidden. A browser allows a server six connections,
 * so tabs that are out of sight must not hold one each.
 * @param {() => void} onChange
 */
async function listen(onChange) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let watchdog = watch();
  // Each stream starts from nothing, and the old picture stays until it has.
  const outdated = new Set([grid.items, grid.jobs]);
  let drawn = 0;
  for await (const message of follow("feed", undefined, silence.signal)) {
    clearTimeout(watchdog);
    watchdog = watch();
    const table = message.items ? grid.items : grid.jobs;
    const isFirst = outdated.delete(table);
    if (isFirst) table.clear();
    if (message.items) {
      message.items.forEach(changeItem);
      Object.assign(grid, { server: "connected", id: message.grid, lost: message.lost ?? "" });
      if (!grid.lost) grid.heard = Date.now();
    } else {
      message.jobs.forEach(changeJob);
      grid.troubles = message.troubles;
    }
    const isNews = isFirst || (message.items ?? message.jobs).length > 0;
    if (isNews || performance.now() - drawn > AGEING_MS) {
      drawn = performance.now();
      onChange();
    }
    if (document.hidden) return silence.abort();
  }
  throw new Error("the server has closed the stream");
}

/** @param {() => void} onChange */
export async function stayCurrent(onChange) {
  while (grid.server !== "restarted") {
    if (document.hidden) {
      await new Promise((resolve) =>
        document.addEventListener("visibilitychange", resolve, { once: true }),
      );
    }
    try {
      await listen(onChange);
    } catch (error) {
      grid.server = error instanceof Refusal && error.status === 403 ? "restarted" : "silent";
      onChange();
      await pause(1000);
    }
  }
}

/**
 * Keeps asking the hosts on the screen what they are doing, so that the cost follows the size of
 * the window and not of the grid.
 * @param {() => string[]} shown @param {() => void} onChange
 */
export async function keepGlancing(shown, onChange) {
  for (; grid.server !== "restarted"; await pause(1000)) {
    const ids = shown()
      .filter((id) => grid.items.get(id)?.ended === null)
      .slice(0, HOSTS_AT_ONCE);
    for (const id of grid.glances.keys()) if (!ids.includes(id)) grid.glances.delete(id);
    if (document.hidden || !ids.length) continue;
    try {
      for await (const glance of follow("glance", ids)) {
        grid.glances.set(glance.id, glance);
        onChange();
      }
    } catch {
      // The stream of changes fails too, and the page says so.
      grid.glances.clear();
    }
  }
}
