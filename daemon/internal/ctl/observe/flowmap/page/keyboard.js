// The keys of the map.

import {byID} from "map/dom.js";

/** @import {Explorer} from "map/explorer.js" */

/** @type {Record<string, Point | undefined>} */
const arrows = {ArrowLeft: {x: -1, y: 0}, ArrowRight: {x: 1, y: 0}, ArrowUp: {x: 0, y: -1}, ArrowDown: {x: 0, y: 1}};

export const zoomStep = 1.3;

/**
 * The nearest card in a direction. Distance to the side counts double.
 * @param {Picture} picture
 * @param {Rect} from
 * @param {Point} direction
 */
function nearest(picture, from, direction) {
  const ahead = (/** @type {Rect} */ r) => (r.x - from.x) * direction.x + (r.y - from.y) * direction.y;
  const aside = (/** @type {Rect} */ r) => Math.abs((r.x - from.x) * direction.y + (r.y - from.y) * direction.x);
  const cost = (/** @type {Rect} */ r) => ahead(r) + 2 * aside(r);
  return [...picture.cards].filter(([, rect]) => ahead(rect) > 0).sort((a, b) => cost(a[1]) - cost(b[1]))[0]?.[0];
}

/**
 * Moves the focus through the search field and its matches. Returns whether the key was used.
 * @param {KeyboardEvent} event
 */
function finderKey(event) {
  const stops = [byID("search", HTMLInputElement), ...byID("matches", HTMLElement).querySelectorAll("button")];
  const at = stops.findIndex((stop) => stop === event.target);
  const step = arrows[event.key]?.y;
  if (step) stops[at + step]?.focus();
  else if (event.key === "Enter" && at === 0) stops[1]?.click();
  else return false;
  return true;
}

/**
 * Returns whether the key was used.
 * @param {Explorer} explorer
 * @param {KeyboardEvent} event
 */
function mapKey(explorer, event) {
  const onCard = event.target instanceof SVGElement;
  const direction = onCard || event.target === document.body ? arrows[event.key] : undefined;
  const here = explorer.picture.cards.get(explorer.focused);
  const next = direction && onCard && here ? nearest(explorer.picture, here, direction) : undefined;
  if (direction && event.shiftKey) explorer.camera.pan(-80 * direction.x, -80 * direction.y);
  else if (direction) explorer.focus(next ?? explorer.focused);
  else if (event.key === "/") byID("search", HTMLInputElement).focus();
  else if (event.key === "+" || event.key === "=") explorer.camera.zoom(zoomStep);
  else if (event.key === "-") explorer.camera.zoom(1 / zoomStep);
  else if (event.key === "n") explorer.revealUnseen();
  else if (event.key === "0") explorer.fit();
  else if (onCard && (event.key === "Enter" || event.key === " ")) {
    explorer.choose(explorer.focused);
    if (explorer.subject) byID("panel", HTMLElement).focus();
  } else return false;
  return true;
}

/**
 * Undoes the reader's last kind of step: the search, the panel, a workload's peers, or an open namespace.
 * @param {Explorer} explorer
 * @param {boolean} searching
 */
function back(explorer, searching) {
  const card = explorer.scene.cards.get(explorer.focused);
  if (searching || explorer.query) explorer.search("");
  else if (explorer.subject) explorer.show(undefined);
  else if (explorer.choices.alone) explorer.showAlone("");
  else if (card && !card.closed) explorer.fold(card.group);
  explorer.focus(explorer.focused);
}

/** @param {Explorer} explorer */
export function listenToKeys(explorer) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLSelectElement) return;
    const searching = byID("finder", HTMLElement).contains(document.activeElement);
    if (event.key === "Escape") back(explorer, searching);
    else if (searching ? finderKey(event) : mapKey(explorer, event)) event.preventDefault();
  });
}
