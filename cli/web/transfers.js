// Each host's link, and the programs and data that cross it.

import { Subject } from "./api.js";
import { facts, h, meter, muted, panelHeader, render, section, table, track } from "./dom.js";
import { ago, bytes, counted, rate, short } from "./format.js";
import { amount, grid, hosts } from "./grid.js";
import { absence, hostState } from "./host.js";
import { hostsView, link } from "./hosts.js";
import { nameColumn } from "./services.js";

/** @typedef {import("./grid.js").Item} Item */
/** @typedef {import("./grid.js").Report} Report */
/** @typedef {import("./grid.js").Transfer} Transfer */

/** A shorter transfer says nothing of a rate. */
const TELLING_SECONDS = 0.02;

/** @param {(report: Report) => import("./dom.js").Child} cell */
const reported = (cell) => (/** @type {Item} */ host) => {
  const report = grid.glances.get(host.id)?.report;
  return report ? cell(report) : muted("–");
};

/** @param {Transfer} transfer In Mbit/s. */
const speed = ({ bytes: count, seconds }) =>
  seconds < TELLING_SECONDS ? 0 : (count * 8) / 1e6 / seconds;

/** @param {Transfer[]} transfers @param {(transfer: Transfer) => number} part */
const sum = (transfers, part) => transfers.reduce((total, transfer) => total + part(transfer), 0);

/** @param {Transfer} transfer */
const endedAt = (transfer) => Date.now() - (transfer.age_seconds - transfer.seconds) * 1000;

/** @param {Report} report */
function activity({ transfers }) {
  const moving = transfers.filter((transfer) => !transfer.ended);
  if (!moving.length)
    return muted(transfers.length ? `Last ${ago(endedAt(transfers[0]))}` : "Idle");
  const bar = track(
    sum(moving, (it) => it.size),
    "accent",
    sum(moving, (it) => it.bytes),
  );
  return meter(bar, rate(sum(moving, speed)), moving.length > 1 && muted(` in ${moving.length}`));
}

/** @param {Transfer} transfer */
function row(transfer) {
  const name = grid.items.get(transfer.peer ?? "")?.name;
  const peer = name ? h("bdi", {}, name) : `client ${short(transfer.peer)}`;
  return [
    h("span", {}, muted(transfer.outgoing ? "To " : "From "), peer),
    transfer.ended
      ? bytes(transfer.bytes)
      : meter(track(transfer.size, "accent", transfer.bytes), bytes(transfer.size)),
    speed(transfer) ? rate(speed(transfer)) : muted("–"),
    transfer.ended ? muted(ago(endedAt(transfer))) : "Now",
  ];
}

/** @param {Item} host @param {Report} report */
function details(host, { transfers, received_bytes, sent_bytes }) {
  const totals = facts({
    Link: link(host),
    Received: bytes(received_bytes),
    Sent: bytes(sent_bytes),
  });
  const list = transfers.length
    ? table(["With", "Size", "Rate", "When"], transfers.map(row))
    : muted("No program or data has moved to or from this host.");
  const note = `${counted(transfers.filter((it) => !it.ended).length, "transfer")} under way`;
  return [h("section", { "data-key": "totals" }, totals), section("Latest transfers", note, list)];
}

/** @type {import("./list.js").View<Item>} */
export const transfersView = {
  ...hostsView,
  title: "Transfers",
  columns: [
    nameColumn,
    { title: "Link", cell: link, order: (host) => amount(host, "bandwidth_mbit") },
    { title: "Moving now", style: ".wide", cell: reported(activity) },
    { title: "Received", style: ".slim.number", cell: reported((it) => bytes(it.received_bytes)) },
    { title: "Sent", style: ".slim.number", cell: reported((it) => bytes(it.sent_bytes)) },
    {
      title: "Cache",
      style: ".spare.number",
      cell: reported((it) =>
        h("span", {}, bytes(it.cache_bytes), muted(` / ${bytes(it.cache_quota)}`)),
      ),
    },
  ],
  rows: () => hosts().filter((host) => host.ended === null),
  open(id, redraw) {
    /** @type {Subject<Report>} */
    const subject = new Subject(`hosts/${encodeURIComponent(id)}`, redraw);
    return {
      close: () => subject.close(),
      draw(element) {
        const host = grid.items.get(id);
        const header = panelHeader(host?.name ?? "Unknown host", host && hostState(host));
        render(
          element,
          header,
          absence(host, subject.error),
          host && subject.value && details(host, subject.value),
        );
      },
    };
  },
};
