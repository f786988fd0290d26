// The console in a browser, against real nodes. Each test leaves the cluster as the next one needs it.

/** @import { Browser, BrowserContextOptions, Page } from "playwright-core" */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { launch, screenshot, shows, visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

const KITCHEN = readFileSync(new URL("../../examples/kitchen.jsonl", import.meta.url), "utf8").trim();
const IMAGE = "<img src=x onerror=alert(1)>";
const SCRIPT = "</p><script>alert(2)</script> &amp; <mark>markup</mark>";
const FOREIGN = "🫖 Crème brûlée, 水壶 und Grüße";
/** The first integer that a JavaScript number cannot hold. */
const BIG = "9007199254740993";
const ODD_ROWS = [
  `{"tenant":"${IMAGE}","id":${BIG},"body":"${SCRIPT}","note":"${IMAGE}","serial":-${BIG}}`,
  `{"tenant":"plain","id":1,"body":"${FOREIGN}"}`,
  `{"tenant":"plain","id":2,"body":"${"été ".repeat(100)}needle${" été".repeat(100)}"}`,
];

const cluster = new Cluster();
/** @type {Browser} */
let browser;

before(async () => {
  browser = await launch();
  await cluster.start();
});
after(() => Promise.all([browser?.close(), cluster.stop()]));

/** @type {(fragment: string, steps: (page: Page) => Promise<void>, options?: BrowserContextOptions) => Promise<void>} */
const open = (fragment, steps, options) => visit(browser, `${cluster.origin}/${fragment}`, steps, options);

/** @type {(page: Page, name: string) => Promise<void>} */
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** @type {() => Promise<{ id: number, leader: number, replicas: number[], lag: object[] }[]>} */
const shards = async () => JSON.parse(await cluster.run("shard", "list", "--json"));

test("an empty node serves every file under a strict policy", async () => {
  const files = readdirSync(new URL("../src", import.meta.url)).filter((name) => !name.endsWith(".d.ts"));
  for (const name of files) {
    const response = await fetch(`${cluster.origin}/${name === "index.html" ? "" : `console/${name}`}`);
    assert.equal(await response.text(), readFileSync(new URL(`../src/${name}`, import.meta.url), "utf8"), name);
    assert.equal(response.headers.get("x-content-type-options"), "nosniff");
    const policy = response.headers.get("content-security-policy") ?? "";
    assert.match(policy, /^default-src 'none'; script-src 'self';.* frame-ancestors 'none'/);
  }
});

test("it says what to do while there is no cluster, no table and no index", () =>
  open("", async (page) => {
    const heading = page.locator(".empty h2");
    await shows(heading, ["This node is not in a cluster"]);
    await screenshot(page, "no-cluster");
    await cluster.run("cluster", "init");
    await cluster.run("cluster", "set", "--automatic", "off");
    await shows(heading, ["There are no tables yet"]);
    await cluster.run("table", "create", "kitchen", "--key", "id:int", "--columns", "title:text,body:text");
    await shows(heading, ["This table has no index"]);
    await cluster.load("kitchen", [KITCHEN]);
    await cluster.run("index", "create", "kitchen", "content", "--columns", "title,body");
    await page.getByText(/^24 rows in /).waitFor();
    assert.equal(await page.locator(".hit").count(), 20);
    await press(page, "More results");
    const titles = KITCHEN.split("\n").map((line) => JSON.parse(line).title);
    await shows(page.locator(".lead"), titles);
    await shows(page.locator("#more"), []);
  }));

test("it searches as one types, and keeps the search in the URL", () =>
  open("#search", async (page) => {
    const [text, titles] = [page.getByRole("searchbox"), page.locator(".lead")];
    await text.pressSequentially("kett");
    await page.getByText(/^5 hits in [\d.]+ ms$/).waitFor();
    await shows(page.locator("mark", { hasNotText: /^kettle$/i }), []);
    await screenshot(page, "search");
    await text.pressSequentially("le cop");
    await shows(titles, ["Copper kettle"]);
    await shows(page.locator(".lead mark"), ["Copper", "kettle"]);

    await page.getByLabel("Mode").selectOption("Boolean");
    await text.fill("+iron -lid");
    await page.getByLabel("Filter").fill("id > 4");
    await shows(titles, ["Trivet"]);
    await page.reload();
    await shows(titles, ["Trivet"]);
    await page.getByRole("link", { name: "Jobs" }).click();
    await page.getByText("Nothing is running").waitFor();
    await page.getByRole("link", { name: "Search" }).click();
    await shows(titles, ["Trivet"]);
    assert.equal(await text.inputValue(), "+iron -lid");
  }));

test("a slow reply does not replace a later one", () =>
  open("#search?q=trivet", async (page) => {
    await shows(page.locator(".lead"), ["Trivet"]);
    /** @type {Promise<import("playwright-core").Route>} */
    const held = new Promise((resolve) => page.route("**/search", (route) => resolve(route), { times: 1 }));
    const dropped = page.waitForEvent("requestfailed");
    await page.getByRole("searchbox").fill("colander");
    const slow = await held;
    await page.getByRole("searchbox").fill("wok");
    await shows(page.locator(".lead"), ["Wok"]);
    await slow.continue();
    assert.equal((await dropped).postDataJSON().text, "colander");
    await shows(page.locator(".lead"), ["Wok"]);
  }));

test("rows, keys and errors are shown as text, with exact integers and highlights", async () => {
  await cluster.run(
    "table",
    "create",
    "odd",
    "--key",
    "tenant:text,id:int",
    "--columns",
    "body:text,note:text,serial:int",
  );
  await cluster.run("index", "create", "odd", "words", "--columns", "body");
  await cluster.load("odd", ODD_ROWS);
  await open("#search?q=script", async (page) => {
    const [text, lead, marks] = [page.getByRole("searchbox"), page.locator(".lead"), page.locator("mark")];
    await page.getByText("No row matches").waitFor();
    await page.getByRole("combobox", { name: "Table" }).selectOption("odd");
    await shows(lead, [SCRIPT]);
    await shows(marks, ["script", "script"]);
    const [key, _score, ...others] = await page.locator(".facts dd").allTextContents();
    assert.deepEqual([key, ...others], [`["${IMAGE}",${BIG}]`, IMAGE, `-${BIG}`]);
    assert.equal(await page.locator("main img, main script").count(), 0);
    await screenshot(page, "markup");

    await text.fill("brulee grü");
    await shows(marks, ["brûlée", "Grüße"]);
    await shows(lead, [FOREIGN]);
    await text.fill("needle");
    await shows(marks, ["needle"]);
    assert.match(await lead.innerText(), /^….* été needle été .*…$/);
    await page.getByText("Whole row").click();
    await page
      .locator(".row")
      .getByText(JSON.parse(ODD_ROWS[2] ?? "").body)
      .waitFor();

    await page.getByLabel("Filter").fill("serial = '<img src=x>'");
    await page.getByRole("alert").getByText("<img src=x>").waitFor();
    assert.equal(await page.locator("main img, .hit").count(), 0);
  });
});

test("the map shows the shards, and splits, merges and moves them", async () => {
  for (let nodes = 1; nodes < 4; nodes++) await cluster.grow();
  await open("#shards", async (page) => {
    const [ranges, form] = [page.locator(".keys p"), page.getByRole("dialog")];
    await shows(page.locator(".node .title"), ["Node 1up", "Node 2up", "Node 3up", "Node 4up"]);
    await shows(ranges, ["kitchen all keys", "odd all keys"]);
    await shows(page.locator(".indexes p"), ["kitchen/content ColIdString ", "odd/words ColIdString "]);
    await shows(page.locator(".replicas span", { hasNotText: "leader" }), ["in step", "in step"]);

    await press(page, "Split shard 2");
    await form.getByLabel("id (int)").fill("<b>7</b>");
    await press(page, "Split");
    await shows(form.getByRole("alert"), ['id takes an integer, not "<b>7</b>".']);
    await form.getByRole("combobox").selectOption("odd");
    await form.getByLabel("tenant (text)").fill(IMAGE);
    await form.getByLabel("id (int)").fill(BIG);
    // The map changes behind the form, which keeps what it holds.
    await cluster.run("shard", "split", "kitchen", "12");
    await shows(ranges, ["kitchen below 12", "kitchen from 12", "odd all keys"]);
    await screenshot(page, "split");
    await page.keyboard.press("Enter");
    const border = `["${IMAGE}",${BIG}]`;
    await shows(ranges, ["kitchen below 12", "kitchen from 12", `odd below ${border}`, `odd from ${border}`]);
    assert.equal(await page.locator("main img, #notice img").count(), 0);
    await screenshot(page, "shards");

    await press(page, "Merge shard 2");
    await press(page, "Cancel");
    for (const left of [3, 2]) {
      assert.equal((await shards()).length, left);
      await press(page, "Merge shard 2");
      await press(page, "Merge");
      await form.waitFor({ state: "detached" });
      await eventually(async () => assert.equal(await page.locator("tbody tr").count(), left - 1));
    }
    await shows(ranges, ["kitchen all keys", "odd all keys"]);

    await press(page, "Move shard 2");
    await form.getByRole("combobox", { name: "From" }).selectOption("3");
    await press(page, "Move");
    await page.getByText("Shard 2 has moved from node 3 to node 4.").waitFor();
    await page
      .locator(".replicas")
      .getByText(/Node 4 (in step|leader)/)
      .waitFor();
    await eventually(async () => assert.deepEqual((await shards())[0]?.replicas, [1, 2, 4]));
  });
});

test("a replica that does not answer is shown so, until it is back in step", () =>
  open("#shards", async (page) => {
    const silent = (await shards())[0]?.leader === 2 ? 4 : 2;
    /** @param {number[]} nodes */
    const inStep = async (nodes) => {
      const expected = nodes.map((node) => ({ node, entries: 0 }));
      assert.deepEqual((await shards())[0]?.lag, expected);
    };
    cluster.nodes[silent - 1]?.process.kill("SIGSTOP");
    await cluster.run("delete", "kitchen", "23");
    await page.getByText(`Node ${silent} no answer`).waitFor();
    await eventually(() => inStep([1, 2, 4].filter((node) => node !== silent)));
    assert.match(await cluster.run("shard", "list"), / 1,2,4 +(0,\?,0|0,0,\?) /);
    cluster.nodes[silent - 1]?.process.kill("SIGCONT");
    await eventually(() => inStep([1, 2, 4]));
    await cluster.run("cluster", "status", "--wait", "--nodes", "4");
  }));

test("it fits a phone, in the dark", async () => {
  const phone = /** @type {const} */ ({ viewport: { width: 360, height: 720 }, colorScheme: "dark" });
  for (const [view, content] of Object.entries({ search: ".hit", shards: ".indexes p" })) {
    /** @param {Page} page */
    const steps = async (page) => {
      await page.locator(content).first().waitFor();
      assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), phone.viewport.width);
      await screenshot(page, `phone-${view}`);
    };
    await open(`#${view}?q=copper`, steps, phone);
  }
});

test("a node that is draining is a job until it is empty", () =>
  open("#shards", async (page) => {
    // Node 4's replica has nowhere to go while node 3 is stopped.
    cluster.nodes[2]?.process.kill("SIGSTOP");
    await page.locator(".node", { hasText: "Node 3" }).getByText("down").waitFor();
    await page.getByRole("link", { name: "Jobs" }).click();
    const watch = async () => {
      await page.locator(".job", { hasText: "Drain node 4" }).getByText("1 replica left to move").waitFor();
      await screenshot(page, "draining");
      cluster.nodes[2]?.process.kill("SIGCONT");
    };
    await Promise.all([cluster.run("cluster", "remove", "4"), watch()]);
    await page.getByText("Nothing is running").waitFor();
  }));

// Builds and imports of a few rows end before a page can see them, so these replies are altered on their way.
test("builds and imports show their progress", () =>
  open("#shards", async (page) => {
    await page.route("**/indexes/content", async (route) => {
      const index = await (await route.fetch()).json();
      await route.fulfill({ json: { ...index, replacement: { ...index, progress: 0.25, shards: [{ shard_id: 2 }] } } });
    });
    const tasks = [{ input: { name: IMAGE }, table: "odd", file_bytes: 4096, done_bytes: 3072, rows: 1200 }];
    const jobs = [
      { job_id: 1, state: "IMPORT_STATE_FAILED", error: SCRIPT, tasks },
      { job_id: 2, state: "IMPORT_STATE_RUNNING", error: "", tasks },
    ];
    await page.route("**/v1/imports", (route) => route.fulfill({ json: { jobs } }));
    await page.getByRole("link", { name: "Jobs" }).click();
    const titles = ["Replace index kitchen/content25%", "Import 2 into odd75%", "Import 1 into oddfailed"];
    await shows(page.locator(".job .title"), titles);
    await shows(page.locator(".job:has(.problem) p"), [`${IMAGE} · 1,200 rows · 3.0 KiB of 4.0 KiB read`, SCRIPT]);
    await screenshot(page, "jobs");
    await page.unrouteAll({ behavior: "ignoreErrors" });
  }));

test("a node with TLS asks for a token", async (context) => {
  const secured = new Cluster();
  context.after(() => secured.stop());
  const token = await secured.secure();
  await secured.start();
  await secured.run("cluster", "init");
  /** @param {Page} page */
  const steps = async (page) => {
    await page.getByLabel("Token").fill("wrong");
    await press(page, "Sign in");
    await page.getByText("does not accept that token").waitFor();
    await screenshot(page, "sign-in");
    await page.keyboard.type(`${token}\n`);
    await shows(page.locator(".node .title"), ["Node 1up"]);
    await page.reload();
    await shows(page.locator(".node .title"), ["Node 1up"]);
    await press(page, "Sign out");
    await page.getByLabel("Token").waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length + document.cookie.length), 0);
  };
  // The browser does not know the cluster's own authority.
  await visit(browser, `${secured.origin}/#shards`, steps, { ignoreHTTPSErrors: true });
});
