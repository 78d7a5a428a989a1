// Uses the dashboard as a person would. testbed/tests/lan/dashboard.rs runs this beside a grid, and
// does to the grid what each cue asks.
//
// Usage: node dashboard.js LINK JINNI HOSTILE_TEXT

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";

import { open } from "./browser.js";

const [link, jinni, hostile] = process.argv.slice(2);
const { origin, port, pathname } = new URL(link);
const forwarded = `http://127.0.0.1:${port}${pathname}`;
const { browser, context, page } = await open(["--host-resolver-rules=MAP *.test 127.0.0.1"]);
const { keyboard } = page;
const [panel, rows] = [page.locator("#panel"), page.locator(".rows [role=row]")];

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(String(error)));
page.on("console", (it) => /Content Security|Trusted/i.test(it.text()) && faults.push(it.text()));
page.on("request", async (request) => {
  const isOwn = [link, forwarded].some((start) => request.url().startsWith(start));
  if (!isOwn) faults.push(`it fetched ${request.url()}`);
  if (request.headers().referer) faults.push("it sent a referrer");
});

/** @param {string} text */
const cue = (text) => console.error(`cue: ${text}`);
/** @param {string} selector @param {string | RegExp} hasText */
const see = (selector, hasText) => page.locator(selector).filter({ hasText }).first().waitFor();

/** Host a, as it says itself. */
const hostA = () =>
  JSON.parse(execFileSync(jinni, ["host", "a", "show", "--json"], { encoding: "utf8" }));

/** Reaches a control with the Tab key alone. @param {import("playwright-core").Locator} control */
async function tabTo(control) {
  await control.waitFor();
  for (let presses = 0; !(await control.evaluate((it) => it.matches(":focus"))); presses += 1) {
    assert.ok(presses < 60, `Tab does not reach ${control}`);
    await keyboard.press("Tab");
  }
}

/** @param {string} name */
const button = (name) => page.getByRole("button", { name, exact: true });

/** Opens the one row of a view that a search finds. @param {string} view @param {string} words */
async function choose(view, words) {
  for (const key of ["Escape", view, "/", "Control+a"]) await keyboard.press(key);
  await keyboard.insertText(words);
  await page.waitForFunction(
    () => document.querySelector("#list:not([hidden])")?.ariaRowCount === "2",
  );
  await keyboard.press("Enter");
  await keyboard.press("Enter");
}

/** @param {string} name @param {string} value */
async function setAttribute(name, value) {
  await keyboard.insertText(name);
  await keyboard.press("Tab");
  await keyboard.type(`${value}\n`);
}

async function aHostIsAdministeredFromTheKeyboard() {
  await choose("1", "name=a");
  await panel.locator(".chart canvas").waitFor();
  await see("#panel td a", "probe");

  await tabTo(button("Pause"));
  await keyboard.press("Enter");
  await see(".rows", "Paused");
  assert.equal(hostA().state, "paused");
  await see("#panel button:focus", "Resume");
  await keyboard.press("Enter");
  await see(".rows", "Active");

  await tabTo(page.getByLabel("Slots", { exact: true }));
  await keyboard.type("3\n");
  await see(".rows", "3 / 3");
  await tabTo(page.getByPlaceholder("Name"));
  await setAttribute("__proto__", hostile);
  await see("#panel td", hostile);
  assert.equal(hostA().attributes.__proto__, hostile);
  await tabTo(button("Unset __proto__"));
  await keyboard.press("Enter");
  await see("#toast", "no longer has");
  assert.deepEqual(hostA().edits, { slots: 1 });
  await setAttribute("gpus", "many");
  await see("#toast", "`gpus` must be a number");

  await button("Drain").click();
  await see(".rows", "Draining");
}

async function textAndChartFollowTheTheme() {
  for (const { theme, ink, line } of [
    { theme: "light", ink: "rgb(24, 27, 36)", line: [0xe3, 0xe5, 0xec] },
    { theme: "dark", ink: "rgb(232, 234, 240)", line: [0x27, 0x2b, 0x36] },
  ]) {
    await page.locator("#theme").click();
    await see("#theme", theme);
    assert.equal(await page.evaluate(() => getComputedStyle(document.body).color), ink);
    await page.waitForFunction((rgb) => {
      const canvas = document.querySelector("canvas");
      const image = canvas?.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height);
      return image?.data.some(
        (_, at, data) =>
          at % 4 === 0 && rgb.every((part, index) => Math.abs(data[at + index] - part) < 3),
      );
    }, line);
  }
}

async function aJobIsShownAndCancelled() {
  await choose("2", "failed");
  await panel.locator(".timeline path.bad[d^=M]").waitFor({ state: "attached" });
  await see("#panel details pre", hostile);
  await see("#panel .output", hostile);

  await choose("2", "running");
  await tabTo(button("Cancel job"));
  await keyboard.press("Enter");
  await tabTo(button("Cancel the job"));
  await keyboard.press("Enter");
  await see("#panel header", "Cancelled");
  await choose("1", "name=a");
  await see(".rows", "Drained");
}

async function transfersAndServicesAreListed() {
  await choose("3", "name=a");
  // The program may have come from the client, or from the host that had it first.
  await see("#panel td", /^From /);
  await choose("4", "broker");
  await see(".rows", /Lookup, Broker, Host.*Reaches 2 hosts/);
}

async function hostileNamesStayText() {
  await choose("1", "onerror");
  await see(".rows", hostile);
  await see("#panel h2", hostile);
  assert.equal(await page.locator("main img, dialog img, #toast img").count(), 0);
}

async function otherSitesAreKeptOut() {
  const visitor = await context.newPage();
  for (const address of [
    `${origin}/`,
    `${origin}/api/feed`,
    `http://rebound.test:${port}${pathname}`,
  ]) {
    assert.equal((await visitor.goto(address))?.status(), 403, address);
  }
  // Even a site that has learnt the secret can neither act nor put the page in a frame.
  const site = createServer((_, response) => {
    response.setHeader("content-type", "text/html");
    response.end(`<iframe src="${link}"></iframe><a href="${link}">go</a>`);
  });
  await once(site.listen(8000, "127.0.0.1"), "listening");
  const target = `${link}api/hosts/${hostA().id}`;
  for (const name of ["other.test", "127.0.0.1"]) {
    await visitor.goto(`http://${name}:8000/`);
    assert.equal(await visitor.frames()[1].locator("#list").count(), 0);
    await visitor.evaluate(async (url) => {
      const request = {
        method: "POST",
        body: '"resume"',
        headers: { "content-type": "application/json" },
      };
      await Promise.allSettled([fetch(url, request), fetch(url, { ...request, mode: "no-cors" })]);
    }, target);
  }
  assert.equal(hostA().state, "drained");
  await visitor.getByText("go").click();
  await visitor.locator("#pulse", { hasText: "Live" }).waitFor();
  await visitor.close();
  site.close();
}

async function onlyTheVisibleRowsOfALargeGridExist() {
  cue("list a crowd");
  for (const key of ["Escape", "/", "Escape"]) await keyboard.press(key);
  await see("#count", /^2,002$/);
  await keyboard.press("End");
  await see("#cursor", "stand-in-1999");
  assert.ok((await rows.count()) < 30);
}

async function lossesAreAnnounced() {
  cue("stop host b");
  await choose("1", "gone onerror");
  await see("#panel", "Its lease ended");
  cue("pull the cable");
  await see("#alarm", "Lost the grid");
  cue("plug it in");
  await see("#pulse", "Live");
  // Only this address leads to the next dashboard too.
  await page.goto(forwarded);
  await see("#pulse", "Live");
  cue("stop the dashboard");
  await see("#alarm", "Lost the dashboard's server");
  cue("start another dashboard");
  await see("#alarm", "This link has expired");
}

await page.goto(link);
for (const scene of [
  aHostIsAdministeredFromTheKeyboard,
  textAndChartFollowTheTheme,
  aJobIsShownAndCancelled,
  transfersAndServicesAreListed,
  hostileNamesStayText,
  otherSitesAreKeptOut,
  onlyTheVisibleRowsOfALargeGridExist,
  lossesAreAnnounced,
]) {
  console.error(`at ${Math.round(performance.now())} ms: ${scene.name}`);
  await scene().catch(async (error) => {
    console.error(
      (await page.locator("body").innerText()).replace(/\s+/g, " ").match(/.{1,250}/g),
      faults,
    );
    throw error;
  });
}
assert.deepEqual(faults, []);
await browser.close();
