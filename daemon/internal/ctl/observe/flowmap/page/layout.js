// Gives cards and frames their places, and remembers them, so that new flows do not make the picture jump.
// All cards stand on one grid of columns, which leaves free lanes for the lines.

import {arrange, extend} from "map/columns.js";

/** @import {Slot} from "map/columns.js" */

export const cardWidth = 156;
export const columnPitch = 228;
export const titleHeight = 34;
const cardHeight = 48;
const rowPitch = 88;
const padding = 14;
const groupGap = 40;
const mostLayers = 8;

/** Below this scale, names are hard to read. */
const readableScale = 0.85;

/**
 * @typedef {object} Group
 * @property {Card[]} cards
 * @property {Map<string, Slot> | undefined} slots of its cards, if it is open
 * @property {number} columns
 * @property {number} height
 */

/** @param {Iterable<Rect>} rects */
export function bounds(rects) {
  const all = [...rects];
  const x = Math.min(...all.map((r) => r.x));
  const y = Math.min(...all.map((r) => r.y));
  const width = Math.max(...all.map((r) => r.x + r.width)) - x;
  return {x, y, width, height: Math.max(...all.map((r) => r.y + r.height)) - y};
}

export class Layout {
  /** The slots of the cards in each open group. @type {Map<string, Map<string, Slot>>} */
  #inner = new Map();
  /** The slots of the groups. A column of groups is a layer. @type {Map<string, Slot>} */
  #outer = new Map();
  /** Where each group was last. @type {Map<string, Point>} */
  #corners = new Map();

  /** Lets the groups move closer together, but keeps their order. For when a group opens or closes. */
  repack() {
    this.#corners.clear();
  }

  /**
   * @param {Scene} scene
   * @param {{width: number, height: number}} stage the room that a first layout should fit
   * @returns {Picture}
   */
  place(scene, stage) {
    const seen = new Set(this.#inner.keys());
    const groups = this.#measure(scene);
    const names = [...groups.keys()];
    const groupOf = (/** @type {string} */ id) => scene.cards.get(id)?.group ?? "";
    const arrows = [...scene.lines.values()].map((line) => ({from: groupOf(line.from), to: groupOf(line.to)}));
    if (this.#outer.size > 0) {
      extend(this.#outer, names, arrows, mostLayers);
    } else if (names.length > 0) {
      // More layers show the direction of traffic better, and fewer leave the names larger.
      const between = arrows.filter(({from, to}) => from !== to);
      const tries = Array.from({length: mostLayers}, (_, fewer) => {
        const slots = arrange(names, arrows, mostLayers - fewer);
        const picture = draw(groups, stack(groups, slots, new Map()));
        const size = bounds([...picture.cards.values(), ...picture.frames.values()]);
        const scale = Math.min(stage.width / size.width, stage.height / size.height, readableScale);
        const sideways = between.filter(({from, to}) => slots.get(from)?.column === slots.get(to)?.column);
        return {slots, merit: scale / (1 + sideways.length / Math.max(1, between.length))};
      });
      this.#outer = tries.reduce((best, other) => (other.merit > best.merit ? other : best)).slots;
    }
    const corners = stack(groups, this.#outer, this.#corners);
    for (const group of [...groups].filter(([name]) => !seen.has(name)).map(([, group]) => group)) {
      if (group.slots) untangle(group.slots, scene, draw(groups, corners));
    }
    return draw(groups, corners);
  }

  /** @param {Scene} scene */
  #measure(scene) {
    /** @type {Map<string, Group>} */
    const groups = new Map();
    for (const card of scene.cards.values()) {
      const group = groups.get(card.group) ?? {cards: [], slots: undefined, columns: 1, height: cardHeight};
      group.cards.push(card);
      groups.set(card.group, group);
    }
    const arrows = [...scene.lines.values()];
    for (const [name, group] of groups) {
      if (group.cards[0].closed) continue;
      const ids = group.cards.map((card) => card.id);
      const depth = Math.max(5, Math.ceil(0.6 * Math.sqrt(ids.length)));
      const slots = this.#inner.get(name) ?? arrange(ids, arrows, depth);
      extend(slots, ids, arrows, depth);
      this.#inner.set(name, slots);
      const used = ids.flatMap((id) => slots.get(id) ?? []);
      group.slots = slots;
      group.columns = Math.max(...used.map((slot) => slot.column)) + 1;
      group.height = titleHeight + Math.max(...used.map((slot) => slot.row)) * rowPitch + cardHeight + padding;
    }
    return groups;
  }
}

/**
 * Sorts each column of a group by the height of its cards' peers, which may be in other groups.
 * @param {Map<string, Slot>} slots
 * @param {Scene} scene
 * @param {Picture} picture
 */
function untangle(slots, scene, picture) {
  /** @type {Map<string, number[]>} */
  const heights = new Map([...slots.keys()].map((id) => [id, []]));
  for (const {from, to} of scene.lines.values()) {
    heights.get(from)?.push(picture.cards.get(to)?.y ?? 0);
    heights.get(to)?.push(picture.cards.get(from)?.y ?? 0);
  }
  const mean = (/** @type {string} */ id) =>
    (heights.get(id) ?? []).reduce((sum, y, _, all) => sum + y / all.length, 0);
  for (const column of new Set([...slots.values()].map((slot) => slot.column))) {
    const members = [...slots].filter(([, slot]) => slot.column === column);
    const rows = members.map(([, slot]) => slot.row).sort((a, b) => a - b);
    members.sort(([a], [b]) => mean(a) - mean(b)).forEach(([id], i) => slots.set(id, {column, row: rows[i]}));
  }
}

/**
 * Stacks the groups of each layer. A group stays at its last corner unless a neighbour has grown into it.
 * @param {Map<string, Group>} groups
 * @param {Map<string, Slot>} slots
 * @param {Map<string, Point>} corners are updated and returned
 */
function stack(groups, slots, corners) {
  /** @type {[string, Group][][]} */
  const layers = [];
  for (const [name, slot] of [...slots].sort((a, b) => a[1].row - b[1].row)) {
    const group = groups.get(name);
    if (group) (layers[slot.column] ??= []).push([name, group]);
  }
  let x = 0;
  layers.forEach((layer) => {
    const known = layer.flatMap(([name]) => corners.get(name) ?? []);
    const height = layer.reduce((sum, [, group]) => sum + group.height + groupGap, -groupGap);
    x = Math.max(x, ...known.map((corner) => corner.x));
    let y = known.length > 0 ? known[0].y : -height / 2;
    for (const [name, group] of layer) {
      y = Math.max(y, corners.get(name)?.y ?? y);
      corners.set(name, {x, y});
      y += group.height + groupGap;
    }
    x += Math.max(...layer.map(([, group]) => group.columns)) * columnPitch;
  });
  return corners;
}

/**
 * @param {Map<string, Group>} groups
 * @param {Map<string, Point>} corners
 */
function draw(groups, corners) {
  /** @type {Picture} */
  const picture = {cards: new Map(), frames: new Map()};
  for (const [name, group] of groups) {
    const {x, y} = corners.get(name) ?? {x: 0, y: 0};
    if (group.slots) {
      const width = (group.columns - 1) * columnPitch + cardWidth + 2 * padding;
      picture.frames.set(name, {x: x - padding, y, width, height: group.height});
    }
    for (const card of group.cards) {
      const slot = group.slots?.get(card.id);
      const corner = slot ? {x: x + slot.column * columnPitch, y: y + titleHeight + slot.row * rowPitch} : {x, y};
      picture.cards.set(card.id, {...corner, width: cardWidth, height: cardHeight});
    }
  }
  return picture;
}
