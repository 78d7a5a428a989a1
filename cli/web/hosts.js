// The list of hosts.

import { meter, muted, track } from "./dom.js";
import { number, rate } from "./format.js";
import { amount, grid, hosts, usedMemory } from "./grid.js";
import { HostPanel, hostState } from "./host.js";
import { itemText, leaseColumn, nameColumn } from "./services.js";

/** @typedef {import("./grid.js").Item} Item */

/** @param {Item} host @param {number} part @param {number} whole @param {string} tone @param {string} unit */
function share(host, part, whole, tone, unit = "") {
  if (host.ended !== null) return muted("–");
  return meter(track(whole, tone, part), number(part), muted(` / ${number(whole)}${unit}`));
}

/** @param {Item} host */
function slots(host) {
  const busy = grid.glances.get(host.id)?.report?.busy_slots;
  const all = amount(host, "slots");
  if (busy !== undefined || host.ended !== null) return share(host, busy ?? 0, all, "good");
  return meter(track(all, "good", 0), muted(`– / ${number(all)}`));
}

/** @param {Item} host */
export const link = (host) =>
  "bandwidth_mbit" in host.attributes
    ? rate(amount(host, "bandwidth_mbit"))
    : muted("Not measured");

/** @type {import("./list.js").View<Item>} */
export const hostsView = {
  title: "Hosts",
  noun: "host",
  sort: [0, 1],
  columns: [
    nameColumn,
    {
      title: "State",
      style: ".slim",
      cell: hostState,
      order: (host) => (host.ended === null ? String(host.attributes.host_state ?? "") : "~"),
    },
    { title: "Slots busy", cell: slots, order: (host) => amount(host, "slots") },
    {
      title: "Load, in cores",
      cell: (host) => share(host, amount(host, "load"), amount(host, "cores"), "accent"),
      order: (host) => amount(host, "load"),
    },
    {
      title: "Memory, in GiB",
      style: ".wide",
      cell: (host) => share(host, usedMemory(host), amount(host, "memory_gib"), "teal"),
      order: usedMemory,
    },
    { title: "Link", style: ".spare", cell: link, order: (host) => amount(host, "bandwidth_mbit") },
    {
      title: "Address",
      style: ".spare",
      cell: (host) => muted(String(host.attributes.address ?? "–")),
    },
    { ...leaseColumn, style: ".spare" },
  ],
  rows: hosts,
  key: (host) => host.id,
  text: itemText,
  empty: [
    "No hosts yet",
    "Run this on each machine that should compute, and it appears here.",
    "jinni up",
  ],
  open: (id, redraw) => new HostPanel(id, redraw),
};
