// Works out which cards and lines show a view, given the reader's choices. It knows no position.

import {namespaceOf} from "map/words.js";

/** @type {Verdict[]} */
const worstFirst = ["denied", "dry-run", "refused", "unanswered", "allowed"];

/** @param {Link[]} links */
export function worstVerdict(links) {
  return worstFirst.find((verdict) => links.some((link) => link.verdicts.includes(verdict))) ?? "allowed";
}

/** @param {Traffic[]} parts */
export function totalBytes(parts) {
  return parts.reduce((sum, part) => sum + part.sent + part.received, 0);
}

/** @param {Traffic[]} parts */
export function totalConnections(parts) {
  return parts.reduce((sum, part) => sum + part.connections, 0);
}

/** The ID of a closed group's card. No end's ID starts like it. @param {string} group */
export function groupID(group) {
  return `group ${group}`;
}

/**
 * @param {string} from
 * @param {string} to
 */
export function lineID(from, to) {
  return JSON.stringify([from, to]);
}

/**
 * @param {Link} link
 * @param {Choices} choices
 */
function isShown(link, choices) {
  if (choices.hideDNS && link.dns) return false;
  if (choices.onlyFailed && worstVerdict([link]) === "allowed") return false;
  return !choices.alone || link.from === choices.alone || link.to === choices.alone;
}

/**
 * @param {View} view
 * @param {Choices} choices
 * @returns {Scene}
 */
export function compose(view, choices) {
  const links = view.links.filter((link) => isShown(link, choices));
  const linked = new Set(links.flatMap((link) => [link.from, link.to]));
  /** @type {Scene} */
  const scene = {ends: new Map(), links, cards: new Map(), lines: new Map(), cardOf: new Map()};

  for (const end of view.ends.filter((end) => linked.has(end.id))) {
    const closed = !choices.open.has(end.group);
    const id = closed ? groupID(end.group) : end.id;
    const card = scene.cards.get(id) ?? {id, group: end.group, ends: [], closed, links: []};
    card.ends.push(end);
    scene.cards.set(id, card);
    scene.cardOf.set(end.id, id);
    scene.ends.set(end.id, end);
  }

  for (const link of links) {
    const from = scene.cardOf.get(link.from) ?? "";
    const to = scene.cardOf.get(link.to) ?? "";
    for (const id of new Set([from, to])) scene.cards.get(id)?.links.push(link);
    if (from === to && scene.cards.get(from)?.closed) continue; // the card's mark stands for it
    const id = lineID(from, to);
    const line = scene.lines.get(id) ?? {id, from, to, links: []};
    line.links.push(link);
    scene.lines.set(id, line);
  }
  return scene;
}

/**
 * The ends that an ID stands for: one end, or all of a group.
 * @param {Scene} scene
 * @param {string} id
 */
export function endsOf(scene, id) {
  return [...scene.ends.values()].filter((end) => end.id === id || groupID(end.group) === id);
}

/**
 * The links that belong to a subject.
 * @param {Scene} scene
 * @param {Subject} subject
 */
export function linksOf(scene, subject) {
  const ids = (/** @type {string} */ id) => new Set(endsOf(scene, id).map((end) => end.id));
  if ("id" in subject) {
    const own = ids(subject.id);
    return scene.links.filter((link) => own.has(link.from) || own.has(link.to));
  }
  const [from, to] = [ids(subject.from), ids(subject.to)];
  return scene.links.filter((link) => from.has(link.from) && to.has(link.to));
}

/**
 * The ends that a search finds, with those first whose own name matches.
 * @param {Scene} scene
 * @param {string} query
 */
export function search(scene, query) {
  const wanted = query.trim().toLowerCase();
  const has = (/** @type {string} */ text) => text.toLowerCase().includes(wanted);
  const found = [...scene.ends.values()]
    .filter((end) => has(`${namespaceOf(end)}/${end.name}`) || end.members.some(has));
  const rank = (/** @type {End} */ end) => Number(end.name !== wanted) + Number(!has(end.name));
  return found.sort((a, b) => rank(a) - rank(b));
}
