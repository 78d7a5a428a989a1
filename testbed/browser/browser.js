// Headless Chromium, as the tests and the benchmark start it.

import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

/** There to catch a hang, as the testbed's own deadline is. */
export const DEADLINE_MS = 150_000;

/** @param {string[]} args */
export async function open(args = []) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], {
    encoding: "utf8",
  }).trim();
  const browser = await chromium.launch({ executablePath, args });
  const context = await browser.newContext({ viewport: { width: 1360, height: 820 } });
  context.setDefaultTimeout(DEADLINE_MS);
  return { browser, context, page: await context.newPage() };
}
