// Uses the map in headless Chromium. browser_test.go makes the pages, and "make test-map" runs both.

import assert from "node:assert/strict";
import process from "node:process";
import {after, test} from "node:test";
import {chromium} from "playwright-core";

/** @import {Page} from "playwright-core" */

/** @type {Record<string, string>} */
const pages = JSON.parse(process.env.PODWAY_MAP_PAGES ?? "{}");
const args = ["--disable-gpu", "--disable-quic"];
const browser = await chromium.launch({executablePath: process.env.CHROMIUM, args});
after(() => browser.close());

/**
 * Makes a test that uses one page. It fails if the page logs an error, or loads anything from elsewhere.
 * @param {string} title
 * @param {string} name
 * @param {(page: Page) => Promise<void>} use
 */
function onPage(title, name, use) {
  test(title, async () => {
    const page = await browser.newPage({viewport: {width: 1440, height: 860}});
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(String(error.stack).slice(0, 300)));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text().slice(0, 300)));
    page.on("request", (request) => request.url().startsWith(pages[name]) || faults.push(request.url()));
    try {
      await page.goto(pages[name]);
      await use(page);
    } finally {
      await page.close();
      assert.deepEqual(faults, []);
    }
  });
}

/**
 * Saves the page in light and in dark, for a person to look at.
 * @param {Page} page
 * @param {string} name
 */
async function photograph(page, name) {
  const folder = process.env.SCREENSHOTS;
  for (const colorScheme of folder ? /** @type {const} */ (["dark", "light"]) : []) {
    await page.emulateMedia({colorScheme});
    await page.screenshot({path: `${folder}/${name}-${colorScheme}.png`});
  }
}

/**
 * @param {Page} page
 * @param {string} id
 */
function card(page, id) {
  return page.locator(`.card[data-id="${id}"]`);
}

/** Where each card is on the screen. @param {Page} page */
async function places(page) {
  const entries = await page.locator(".card").evaluateAll((cards) => cards.map((card) => {
    const {x, y, width, height} = card.getBoundingClientRect();
    return /** @type {const} */ ([card.getAttribute("data-id"), {x, y, width, height}]);
  }));
  return new Map(entries);
}

/** Fails if cards overlap, or are too small to read. @param {Page} page */
async function assertReadable(page) {
  const cards = [...await places(page)];
  for (const [id, a] of cards) {
    assert.ok(a.width > 110, `${id} is ${a.width} pixels wide`);
    const covered = cards.filter(([, b]) => Math.abs(a.x - b.x) < a.width && Math.abs(a.y - b.y) < a.height);
    assert.deepEqual(covered.map(([other]) => other), [id]);
  }
}

/** @param {Page} page */
function focusedCard(page) {
  return page.evaluate(() => document.activeElement?.getAttribute("data-id"));
}

onPage("ten workloads show at once, with their verdicts and weights", "shop", async (page) => {
  await photograph(page, "shop");
  await assertReadable(page);
  assert.equal(await page.locator(".card.closed").count(), 0);
  for (const verdict of ["denied", "dry-run", "refused"]) {
    assert.equal(await page.locator(`.line.${verdict}`).count(), 1);
  }
  const width = async (/** @type {string} */ to) =>
    Number(await page.locator(`.line[data-id='["shop/web","${to}"]'] .stroke`).getAttribute("stroke-width"));
  assert.ok(await width("shop/catalog") > await width("shop/cart"));

  const background = () => page.locator("#stage").evaluate((stage) => getComputedStyle(stage).backgroundColor);
  const light = await background();
  await page.click("#theme");
  assert.notEqual(await background(), light);
});

onPage("a line and a workload show their ports and policies", "shop", async (page) => {
  await page.click("#marks .denied");
  assert.match(await page.innerText("#panel"), /shop\/web → shop\/db.*5432\/TCP.*default-deny.*kind: NetworkPolicy/s);
  await photograph(page, "line");
  await card(page, "shop/db").click();
  assert.match(await page.innerText("#panel"), /shop\/catalog.*db-from-orders.*db-0.*app: orders/s);
  await photograph(page, "workload");
});

onPage("a saved page has all time spans, and filters", "shop", async (page) => {
  assert.equal(await card(page, "ops/backup").count(), 0);
  await page.selectOption("#span", "Last 6 hours");
  await card(page, "ops/backup").waitFor();
  await page.check("#only-failed");
  assert.equal(await page.locator(".line").count(), 3);
});

onPage("the keyboard reaches workloads, lines and the zoom", "shop", async (page) => {
  await page.keyboard.press("/");
  await page.keyboard.type("web-1");
  await page.keyboard.press("Enter");
  assert.equal(await page.innerText("#panel h2"), "shop/web");
  for (const key of ["Tab", "Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  assert.equal(await page.innerText("#panel h2"), "ingress/traefik → shop/web");
  await page.keyboard.press("Escape");
  assert.equal(await focusedCard(page), "shop/web");
  await page.keyboard.press("ArrowRight");
  const next = await focusedCard(page);
  assert.match(String(next), /shop\/(cart|catalog|orders)/);
  await page.keyboard.press("Enter");
  assert.equal(await page.innerText("#panel h2"), next);
  const before = await places(page);
  await page.keyboard.press("+");
  assert.ok(Number((await places(page)).get("shop/web")?.width) > Number(before.get("shop/web")?.width));
});

onPage("dragging moves the map and chooses nothing, and the wheel zooms", "shop", async (page) => {
  const place = async () => (await places(page)).get("shop/web") ?? assert.fail("the card is missing");
  const before = await place();
  await page.mouse.move(before.x + 20, before.y + 20);
  await page.mouse.down();
  await page.mouse.move(before.x + 120, before.y + 70, {steps: 5});
  await page.mouse.up();
  assert.equal(Math.round((await place()).x - before.x), 100);
  assert.ok(await page.isHidden("#panel"));
  const transform = await page.getAttribute("#world", "transform");
  await page.mouse.wheel(0, -200);
  await page.waitForFunction((old) => document.getElementById("world")?.getAttribute("transform") !== old, transform);
  assert.ok((await place()).width > before.width);
  await card(page, "shop/web").click();
  assert.equal(await page.innerText("#panel h2"), "shop/web");

  await page.setViewportSize({width: 600, height: 860});
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 600);
  await photograph(page, "narrow");
});

onPage("300 workloads show as namespaces, which open", "company", async (page) => {
  await photograph(page, "company");
  await assertReadable(page);
  assert.equal(await page.locator(".card.closed").count(), 27);
  await card(page, "group catalog").click();
  await card(page, "catalog/postgres").waitFor();
  await photograph(page, "namespace");
  await assertReadable(page);
  await page.keyboard.press("Escape");
  await card(page, "group catalog").waitFor();
  await page.fill("#search", "fraud/w");
  await photograph(page, "search");
  await page.click("#matches button");
  assert.equal(await page.innerText("#panel h2"), "fraud/web");
  await page.click("text=Show only its peers");
  await photograph(page, "peers");
  await assertReadable(page);
  await page.click("#show-all");
  await page.click("#fold");
  assert.ok(await page.locator(".card").count() > 300);
});

/** The cards that are not wholly on the stage. @param {Page} page */
async function offScreen(page) {
  const stage = await page.locator("#stage").boundingBox() ?? assert.fail("there is no stage");
  return [...await places(page)].filter(([, {x, y, width, height}]) => x < stage.x || y < stage.y ||
    x + width > stage.x + stage.width || y + height > stage.y + stage.height).map(([id]) => id);
}

onPage("300 workloads in one namespace show as sections by name, which open", "oneNamespace", async (page) => {
  await photograph(page, "one-namespace");
  await assertReadable(page);
  assert.deepEqual(await offScreen(page), []);
  assert.match(await card(page, "group default/catalog-*").textContent() ?? "", /12 in default/);
  await page.fill("#search", "default/fraud-web");
  await page.click("#matches button");
  assert.equal(await page.innerText("#panel h2"), "default/fraud-web");
  assert.equal(await page.locator(".card:not(.closed)").count(), 12);
  await photograph(page, "section");
  await assertReadable(page);
  await page.click("#fold");
  assert.ok(await page.locator(".card").count() >= 300);
});

onPage("where names say nothing, sections follow the traffic", "unrelatedNames", async (page) => {
  await photograph(page, "unrelated-names");
  await assertReadable(page);
  assert.deepEqual(await offScreen(page), []);
  const [cards, lines] = [await page.locator(".card").count(), await page.locator(".line").count()];
  assert.ok(cards > 14 && lines < 3 * cards, `${cards} cards have ${lines} lines`);
});

onPage("3,000 workloads in one namespace can be searched", "tenfold", async (page) => {
  await photograph(page, "tenfold");
  await assertReadable(page);
  await page.fill("#search", "7fraud-web");
  await page.click("#matches button");
  assert.equal(await page.innerText("#panel h2"), "default/7fraud-web");
});

onPage("new flows move no card, and keep the focus", "growing", async (page) => {
  await card(page, "shop/db").click();
  await page.focus("#panel button.row >> text=shop/orders >> xpath=..");
  const before = await places(page);
  await fetch(pages.grow);
  await card(page, "ml/ranker").waitFor();
  await page.waitForFunction(() => document.getAnimations().length === 0);
  const now = await places(page);
  for (const [id, place] of before) {
    // A frame that gains a row pushes the frames below it down.
    const pushed = !id?.startsWith("shop/") && Number(now.get(id)?.y) > place.y;
    assert.deepEqual(now.get(id), pushed ? {...place, y: now.get(id)?.y} : place, String(id));
  }
  await assertReadable(page);
  assert.match(await page.innerText(":focus"), /shop\/orders\s+1.1 GiB/);
});

onPage("a new card that is off the screen is offered", "spreading", async (page) => {
  for (let i = 0; i < 4; i++) await page.keyboard.press("+");
  assert.ok(await page.isHidden("#unseen"));
  await fetch(pages.spread);
  await page.getByText("New, off the screen: ml/ranker").waitFor();
  assert.ok((await offScreen(page)).includes("ml/ranker"));
  await photograph(page, "unseen");
  await page.keyboard.press("n");
  assert.equal(await focusedCard(page), "ml/ranker");
  assert.ok(!(await offScreen(page)).includes("ml/ranker"));
  assert.ok(await page.isHidden("#unseen"));
});

onPage("a live map changes its span, and says when podwayctl has gone", "growing", async (page) => {
  await page.selectOption("#span", "Last 6 hours");
  await card(page, "ops/backup").waitFor();
  await page.route("**/snapshot?*", (route) => route.fulfill({body: "no snapshot"}));
  await page.getByText("podwayctl does not answer").waitFor();
  assert.equal(await card(page, "ops/backup").count(), 1);
});

onPage("an empty map says what to do", "empty", async (page) => {
  assert.match(await page.innerText("#empty"), /No connections.*longer time span/s);
  await photograph(page, "empty");
});

onPage("a map of nodes that record nothing names the value", "off", async (page) => {
  assert.match(await page.innerText("#empty"), /flows\.enabled/);
  await photograph(page, "off");
});

onPage("names stay text", "markup", async (page) => {
  await page.click("#marks .denied");
  for (const part of ["#panel h2", "#panel .row", "#notes summary"]) {
    assert.ok((await page.innerText(part)).includes(pages.markupText), part);
  }
  await page.fill("#search", "marked");
  assert.equal(await page.locator("#matches button").count(), 2);
  assert.equal(await page.locator("#marked").count(), 0);
  await photograph(page, "markup");
});
