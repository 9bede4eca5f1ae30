// Starts the page, connects its controls, and asks podwayctl for new flows.

import {byID, html} from "map/dom.js";
import {Explorer} from "map/explorer.js";
import {listenToKeys, zoomStep} from "map/keyboard.js";
import {showState} from "map/notices.js";

/** @import {Action} from "map/panel.js" */

const pollMilliseconds = 2000;

/** With more workloads than this, their lines to cluster DNS hide the others. */
const mostEndsWithDNS = 15;

/** @type {Snapshot} */
const first = JSON.parse(byID("snapshot", HTMLScriptElement).text);
const span = byID("span", HTMLSelectElement);
const hideDNS = byID("hide-dns", HTMLInputElement);
const onlyFailed = byID("only-failed", HTMLInputElement);
const explorer = new Explorer(first, first.firstSpan);

/** Shows the newest flows of the chosen span. A saved page has all spans in it. */
async function refresh() {
  const wanted = span.value;
  let snapshot = first;
  try {
    if (first.live) snapshot = await (await fetch(`snapshot?span=${encodeURIComponent(wanted)}`)).json();
  } catch {
    span.value = explorer.span;
    showState(explorer.snapshot, true);
    return;
  }
  if (wanted !== span.value) return;
  showState(snapshot, false);
  if (wanted === explorer.span) {
    explorer.follow(snapshot);
    return;
  }
  explorer.snapshot = snapshot;
  explorer.span = wanted;
  explorer.tidy();
}

async function poll() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pollMilliseconds));
    if (!document.hidden) await refresh();
  }
}

/**
 * What an event on the map is about.
 * @param {Event} event
 * @returns {Subject | undefined}
 */
function subjectOf(event) {
  if (!(event.target instanceof SVGElement)) return undefined;
  if (event.target.dataset.group) return {id: event.target.dataset.group};
  const id = event.target.closest("[data-id]")?.getAttribute("data-id") ?? "";
  const line = explorer.scene.lines.get(id);
  if (line) return {from: line.from, to: line.to};
  return explorer.scene.cards.has(id) ? {id} : undefined;
}

function listenToMap() {
  const map = byID("map", SVGSVGElement);
  const point = (/** @type {Subject | undefined} */ subject) => {
    explorer.pointed = subject;
    explorer.light();
  };
  map.addEventListener("click", (event) => {
    const subject = subjectOf(event);
    if (subject && "id" in subject) explorer.choose(subject.id);
    else explorer.show(subject);
  });
  map.addEventListener("pointerover", (event) => point(subjectOf(event)));
  map.addEventListener("pointerleave", () => point(undefined));
  // In Chromium, a listener for the focus on an SVG element would make that element a stop for the Tab key.
  document.addEventListener("focusin", (event) => {
    const subject = subjectOf(event);
    point(subject);
    if (!subject || !("id" in subject)) return;
    explorer.focused = subject.id;
    const rect = explorer.picture.cards.get(subject.id);
    if (rect && explorer.drawing.card(subject.id)?.matches(":focus-visible")) explorer.camera.reveal(rect);
  });
}

/**
 * @param {Action} action
 * @param {HTMLButtonElement} button
 */
function act(action, button) {
  if ("show" in action) {
    explorer.search("");
    explorer.show(action.show);
    byID("panel", HTMLElement).focus();
  } else if ("fold" in action) {
    explorer.fold(action.fold);
  } else if ("alone" in action) {
    explorer.showAlone(action.alone);
  } else if ("close" in action) {
    explorer.show(undefined);
    explorer.focus(explorer.focused);
  } else {
    const policy = button.closest("section")?.querySelector("pre");
    if (!policy) return;
    getSelection()?.selectAllChildren(policy); // shows what is copied, and serves where the clipboard is closed
    void navigator.clipboard?.writeText(policy.textContent);
  }
}

function switchTheme() {
  const root = document.documentElement;
  const theme = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = theme === "dark" ? "light" : "dark";
}

function applyFilters() {
  explorer.choices.hideDNS = hideDNS.checked;
  explorer.choices.onlyFailed = onlyFailed.checked;
  explorer.restart();
}

function listenToControls() {
  const search = byID("search", HTMLInputElement);
  search.addEventListener("input", () => explorer.search(search.value));
  span.addEventListener("change", refresh);
  hideDNS.addEventListener("change", applyFilters);
  onlyFailed.addEventListener("change", applyFilters);
  const buttons = {
    "theme": switchTheme,
    "show-all": () => explorer.showAlone(""),
    "unseen": () => explorer.revealUnseen(),
    "fold": () => explorer.foldAll(),
    "tidy": () => explorer.tidy(),
    "fit": () => explorer.fit(),
    "zoom-in": () => explorer.camera.zoom(zoomStep),
    "zoom-out": () => explorer.camera.zoom(1 / zoomStep),
  };
  for (const [id, press] of Object.entries(buttons)) byID(id, HTMLButtonElement).addEventListener("click", press);
  document.addEventListener("click", (event) => {
    const button = event.target instanceof Element ? event.target.closest("button") : null;
    if (button?.dataset.action) act(JSON.parse(button.dataset.action), button);
  });
}

span.append(...first.spans.map((name) => html("option", {}, name)));
span.value = first.firstSpan;
hideDNS.checked = first.views[first.firstSpan].ends.length > mostEndsWithDNS;
listenToMap();
listenToControls();
listenToKeys(explorer);
showState(first, false);
applyFilters();
if (first.live) void poll();
