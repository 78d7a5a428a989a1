// Times the dashboard on a large grid; testbed/bench/dashboard runs it.
//
// Usage: node speed.js LINK HOSTS

import { open } from "./browser.js";

const SECONDS = 10;
const [link, hosts] = process.argv.slice(2);
const { browser, context, page } = await open();

/** @param {string} what @param {number[]} times */
function report(what, times) {
  times.sort((a, b) => a - b);
  const [median, high] = [0.5, 0.95].map((share) =>
    times[Math.floor(times.length * share)].toFixed(1),
  );
  console.log(`${what}: median ${median} ms, 95th percentile ${high} ms, of ${times.length}`);
}

/** How long the page took over each frame that it drew meanwhile. @param {() => Promise<unknown>} activity */
async function frames(activity) {
  const seen = await page.evaluateHandle(() => {
    /** @type {number[]} */
    const times = [];
    const note = (/** @type {PerformanceObserverEntryList} */ list) =>
      times.push(...list.getEntries().map((it) => it.duration));
    new PerformanceObserver(note).observe({ type: "measure" });
    return times;
  });
  await activity();
  return seen.jsonValue();
}

const loads = [];
for (let load = 0; load < 5; load += 1) {
  await page.goto(link);
  const isFull = (/** @type {number} */ count) =>
    Number(document.querySelector("#list")?.ariaRowCount) > count && performance.now();
  loads.push(Number(await (await page.waitForFunction(isFull, Number(hosts))).jsonValue()));
}
report("From opening the link to a full list", loads);
console.log(`Rows in the document: ${await page.locator(".rows [role=row]").count()}`);

const devtools = await context.newCDPSession(page);
let received = 0;
await devtools.send("Network.enable");
devtools.on("Network.dataReceived", ({ dataLength }) => (received += dataLength));
await page.reload();
await page.locator(".rows").getByText("stand-in-1", { exact: true }).waitFor();
console.log(`First load: ${(received / 1e3).toFixed(0)} kB`);
await page.getByRole("button", { name: "Load" }).click();
received = 0;
report("An update, sorted by load", await frames(() => page.waitForTimeout(SECONDS * 1000)));
console.log(`Afterwards: ${(received / 1e3 / SECONDS).toFixed(0)} kB/s`);

await page.locator("#list").focus();
const paging = async () => {
  for (let presses = 0; presses < 100; presses += 1)
    await page.keyboard.press("PageDown", { delay: 20 });
};
report("A page down", await frames(paging));
report(
  "A letter of a search",
  await frames(() => page.locator("#search").pressSequentially("stand-in-19", { delay: 50 })),
);
await browser.close();
