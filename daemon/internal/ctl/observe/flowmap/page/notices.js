// Says what the map leaves out, and what to do when it has nothing to show.

import {byID, html, patch} from "map/dom.js";
import {count} from "map/words.js";

/**
 * @param {Snapshot} snapshot
 * @param {string} span
 */
function advice(snapshot, span) {
  const view = snapshot.views[span];
  const say = (/** @type {string} */ title, /** @type {string} */ text) =>
    [html("h2", {}, title), html("p", {}, text)];
  if (view.links.length > 0) {
    return say("The filters hide all traffic", "Clear a filter at the top of the page, or choose a longer time span.");
  }
  if (view.failure) {
    return [
      html("h2", {}, "No node has flows to show"), html("pre", {}, view.failure),
      html("p", {}, "Nodes record flows only with this chart value, or with podwayd --flows:"),
      html("pre", {}, "flows:\n  enabled: true"),
    ];
  }
  const longer = span === snapshot.spans.at(-1) ? "" : "Choose a longer time span, or make some traffic. ";
  const next = snapshot.live ? "A pod's connections appear here within 15 seconds."
    : "Run podwayctl map again when the pods have made connections.";
  return say("No connections in this time span", longer + next);
}

/**
 * @param {Snapshot} snapshot
 * @param {string} span
 * @param {Scene} scene
 */
export function showNotices(snapshot, span, scene) {
  const empty = byID("empty", HTMLElement);
  empty.hidden = scene.cards.size > 0;
  patch(empty, empty.hidden ? [] : advice(snapshot, span));

  const notes = byID("notes", HTMLDetailsElement);
  const [first, ...others] = snapshot.views[span].notes;
  const more = others.length > 0 ? ` (and ${count(others.length, "other note")})` : "";
  notes.hidden = !first;
  patch(notes, [
    html("summary", {}, `The map is incomplete. ${first}${more}`),
    html("ul", {}, ...others.map((note) => html("li", {}, note))),
  ]);
}

/**
 * @param {Snapshot} snapshot
 * @param {boolean} lost whether podwayctl has stopped answering
 */
export function showState(snapshot, lost) {
  const state = byID("state", HTMLElement);
  const time = new Date(snapshot.time).toLocaleString();
  if (lost) [state.className, state.textContent] = ["lost", `podwayctl does not answer. This is the map of ${time}.`];
  else if (snapshot.live) [state.className, state.textContent] = ["live", "Live"];
  else state.textContent = `Saved ${time}`;
}
