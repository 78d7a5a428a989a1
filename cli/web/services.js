// Lookups, brokers, and the services that programs publish.

import { badge, facts, h, muted, panelHeader, render } from "./dom.js";
import { ago, counted, short, spell } from "./format.js";
import { HOST, amount, grid } from "./grid.js";
import { attributes } from "./host.js";

/** @typedef {import("./grid.js").Item} Item */

const ROLES = new Map([
  ["jinni.v1.Lookup", "Lookup"],
  ["jinni.v1.Broker", "Broker"],
  [HOST, "Host"],
]);

/** @param {Item} item */
const roles = (item) => item.types.map((type) => ROLES.get(type) ?? type).join(", ");

/** @param {Item} item */
function lease(item) {
  if (item.ended !== null) return h("span.failed", {}, `Ended ${ago(item.ended)}`);
  return muted(grid.lost || grid.server !== "connected" ? "Unknown" : "Held");
}

/** @param {Item} item */
function work(item) {
  if (item.ended !== null) return muted("–");
  if ("broker_hosts" in item.attributes) {
    return `Reaches ${counted(amount(item, "broker_hosts"), "host")}${item.attributes.broker_in_use ? ", in use" : ""}`;
  }
  const isNode = item.types.some((type) => ROLES.has(type));
  const own = Object.entries(item.attributes).filter(
    ([name]) => name !== "name" && !name.startsWith("jinni_"),
  );
  return muted(
    (!isNode && own.map(([name, value]) => `${name}=${spell(value ?? "")}`).join(" ")) || "–",
  );
}

/** @param {Item} item */
export function itemText(item) {
  const pairs = Object.entries(item.attributes).map(([name, value]) => `${name}=${value}`);
  return [item.name, item.id, item.ended === null ? "" : "gone", ...item.addresses, ...pairs].join(
    " ",
  );
}

/** @type {import("./list.js").Column<Item>} */
export const nameColumn = {
  title: "Name",
  cell: (item) => h("span.strong", { title: item.name }, item.name),
  order: (item) => item.name,
};

/** @type {import("./list.js").Column<Item>} */
export const leaseColumn = { title: "Lease", cell: lease, order: (item) => item.ended ?? 0 };

/** @type {import("./list.js").View<Item>} */
export const servicesView = {
  title: "Services",
  noun: "service",
  sort: [0, 1],
  columns: [
    nameColumn,
    { title: "Serves as", style: ".wide", cell: roles, order: roles },
    { title: "Details", style: ".wide", cell: work },
    { title: "Address", style: ".spare", cell: (item) => muted(item.addresses[0] ?? "–") },
    { title: "Id", style: ".slim.spare", cell: (item) => h("code.muted", {}, short(item.id)) },
    leaseColumn,
  ],
  rows: () => [...grid.items.values()].filter((item) => item.types.some((type) => type !== HOST)),
  key: (item) => item.id,
  text: (item) => `${itemText(item)} ${roles(item)}`,
  empty: ["No services", "A grid needs a lookup and a broker. This command is both.", "jinni up"],
  open: (id) => ({
    draw(element) {
      const item = grid.items.get(id);
      const header = panelHeader(
        item?.name ?? "Unknown service",
        item?.ended !== null && badge("Gone", "bad"),
      );
      const pairs = item && {
        "Serves as": roles(item),
        Addresses: item.addresses.join(", ") || "–",
        Lease: lease(item),
      };
      render(
        element,
        header,
        pairs && h("section", {}, facts(pairs)),
        item && attributes(item.attributes),
      );
    },
  }),
};
