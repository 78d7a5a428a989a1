// Numbers and times, as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {number} value */
export const number = (value) => (Math.abs(value) < 100 ? tenths : whole).format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${number(count / 1024 ** power)} ${units[power]}`;
}

/** @param {number} mbit */
export const rate = (mbit) =>
  mbit < 1000 ? `${number(mbit)} Mbit/s` : `${number(mbit / 1000)} Gbit/s`;

/** @param {number} seconds */
export function duration(seconds) {
  const floor = Math.floor;
  if (seconds > 0 && seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 10) return `${number(seconds)} s`;
  if (seconds < 60) return `${floor(seconds)} s`;
  if (seconds < 3600) return `${floor(seconds / 60)} min ${floor(seconds % 60)} s`;
  if (seconds < 86400) return `${floor(seconds / 3600)} h ${floor((seconds / 60) % 60)} min`;
  return `${floor(seconds / 86400)} d ${floor((seconds / 3600) % 24)} h`;
}

/** @param {number} time In milliseconds, as `Date.now()` gives. */
export function ago(time) {
  const seconds = Math.max(0, Math.round((Date.now() - time) / 1000));
  return `${duration(seconds).split(" ", 2).join(" ")} ago`;
}

/** @param {string} word */
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/** @param {string | null} id */
export const short = (id) => id?.slice(0, 8) ?? "–";

/** @param {import("./grid.js").Value} value */
export const spell = (value) => (Array.isArray(value) ? value.join(", ") : String(value));
