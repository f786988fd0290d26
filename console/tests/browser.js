// Headless Chromium, and pages that fail their test if they misbehave.

/** @import { Browser, BrowserContextOptions, Locator, Page } from "playwright-core" */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { eventually, WAIT_MAX_MS } from "./cluster.js";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

export function launch() {
  const onPath = (process.env.PATH ?? "").split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name)));
  const executablePath = process.env.CONCORD_CHROMIUM ?? onPath.find((path) => existsSync(path));
  assert(executablePath, "install Chromium, or set CONCORD_CHROMIUM to its binary");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Opens a URL in a fresh profile, and runs `steps`. Meanwhile there must be no script error, no breach of the
 * security policy, no alert and no request to another origin.
 * @param {Browser} browser
 * @param {string} url
 * @param {(page: Page) => Promise<void>} steps
 * @param {BrowserContextOptions} [options]
 */
export async function visit(browser, url, steps, options) {
  const page = await browser.newPage({ viewport: { width: 1180, height: 720 }, ...options });
  page.setDefaultTimeout(WAIT_MAX_MS);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("console", (message) => {
    // The browser reports each refused request, and tests ask for some.
    const isFault = message.type() === "error" && !message.text().startsWith("Failed to load resource");
    if (isFault) faults.push(message.text());
  });
  page.on("dialog", (dialog) => {
    faults.push(`an alert: ${dialog.message()}`);
    dialog.dismiss();
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(`a request to ${request.url()}`);
  });
  try {
    await page.goto(url);
    await steps(page);
  } catch (error) {
    await screenshot(page, "failure");
    throw error;
  } finally {
    await page.close();
    assert.deepEqual(faults, []);
  }
}

/**
 * Waits until the elements have exactly these texts.
 * @param {Locator} elements
 * @param {string[]} texts
 */
export const shows = (elements, texts) =>
  eventually(async () => assert.deepEqual(await elements.allTextContents(), texts));

/**
 * Saves the page in the folder that `CONCORD_SCREENSHOTS` names, if it is set.
 * @param {Page} page
 * @param {string} name
 */
export async function screenshot(page, name) {
  const folder = process.env.CONCORD_SCREENSHOTS;
  // Hiding the caret takes an inline style.
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true, caret: "initial" });
}
