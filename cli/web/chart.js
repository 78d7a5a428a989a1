// A host's load and memory over the last minutes.

import { find, h, render, section } from "./dom.js";
import { number } from "./format.js";

const HEIGHT = 150;
const SHORTEST_SECONDS = 60;

/** A canvas cannot use a style sheet's variables. @param {string} name @param {number} opacity */
function color(name, opacity = 1) {
  const probe = document.body.appendChild(h("i", { style: `color: var(--${name})`, hidden: "" }));
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved.replace("rgb(", "rgba(").replace(")", `, ${opacity})`);
}

/** @param {number} seconds Before now, so negative. */
const when = (seconds) =>
  !seconds ? "now" : seconds % 60 ? `${-seconds} s ago` : `${-seconds / 60} min ago`;

export class LoadChart {
  /** @type {uPlot | undefined} */
  #plot;
  /** What the plot was last drawn from. @type {unknown[]} */
  #drawn = [];
  /** @type {(index: number | null | undefined) => void} */
  #explain = () => {};

  section() {
    const parts = ["div.key", "div.chart"].map((spec) => h(spec, { "data-own": "" }));
    Object.assign(parts[1], {
      role: "img",
      ariaLabel: "Load and memory in use, as shares of the whole",
    });
    return section("Load", "", parts);
  }

  /**
   * @param {HTMLElement} panel It holds this chart's section.
   * @param {import("./grid.js").Sample[]} history @param {number} cores @param {number} memory
   */
  draw(panel, history, cores, memory) {
    const holder = find(".chart", HTMLElement, panel);
    const inputs = [history, holder, holder.clientWidth, getComputedStyle(holder).color];
    if (inputs.every((input, index) => input === this.#drawn[index])) return;
    if (holder !== this.#drawn[1]) this.close();
    this.#drawn = inputs;
    this.#explain = (index) => {
      const { load = 0, free_memory_gib: free = memory } = history.at(index ?? -1) ?? {};
      const used = `${number(memory - free)} of ${number(memory)} GiB in use`;
      const entries = [
        h("span.accent", {}, `${number(load)} of ${cores} cores busy`),
        h("span.teal", {}, used),
      ];
      render(find(".key", HTMLElement, panel), entries);
    };
    const percent = (/** @type {number} */ part, /** @type {number} */ whole) =>
      whole > 0 ? Math.max(0, Math.min(100, (100 * part) / whole)) : 0;
    this.#plot ??= new uPlot(this.#options(), [[], [], []], holder);
    this.#plot.setSize({ width: holder.clientWidth, height: HEIGHT });
    this.#plot.setData([
      history.map((sample) => -sample.age_seconds),
      history.map((sample) => percent(sample.load, cores)),
      history.map((sample) => percent(memory - sample.free_memory_gib, memory)),
    ]);
    this.#explain(this.#plot.cursor.idx);
  }

  close() {
    this.#plot?.destroy();
    this.#plot = undefined;
  }

  /** @returns {uPlot.Options} */
  #options() {
    const font = `11px ${getComputedStyle(document.body).fontFamily}`;
    const axis = { font, stroke: () => color("muted"), ticks: { show: false } };
    const line = (/** @type {string} */ name) => ({
      stroke: () => color(name),
      width: 1.5,
      points: { show: false },
    });
    return {
      width: 0,
      height: HEIGHT,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      hooks: { setCursor: [(plot) => this.#explain(plot.cursor.idx)] },
      scales: {
        x: { time: false, range: (_, min) => [Math.min(min, -SHORTEST_SECONDS), 0] },
        y: { range: [0, 100] },
      },
      series: [{}, { ...line("accent"), fill: () => color("accent", 0.12) }, line("teal")],
      axes: [
        {
          ...axis,
          size: 24,
          space: 90,
          incrs: [15, 30, 60, 120, 300],
          grid: { show: false },
          values: (_, all) => all.map(when),
        },
        {
          ...axis,
          size: 42,
          splits: [0, 50, 100],
          grid: { stroke: () => color("line"), width: 1 },
          values: (_, all) => all.map((it) => `${it}%`),
        },
      ],
    };
  }
}
