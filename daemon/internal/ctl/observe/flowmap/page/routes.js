// Leads each line from card to card, through the gaps between the cards on its way.

import {cardWidth, columnPitch, titleHeight} from "map/layout.js";

/**
 * @typedef {object} Route
 * @property {string} path in SVG's notation
 * @property {Point} tip of the arrow
 * @property {number} angle of the arrow, in degrees clockwise from the right
 * @property {Point} middle of the last curve, where the line's mark goes
 */

/** @typedef {{top: number, bottom: number}} Obstacle */

const arrowLength = 8;
const clearance = 6;

/**
 * Returns the obstacles of each column, by its x.
 * @param {Picture} picture
 */
function obstacles(picture) {
  /** @type {Map<number, Obstacle[]>} */
  const columns = new Map();
  const add = (/** @type {number} */ x, /** @type {number} */ y, /** @type {number} */ height) => {
    const column = Math.round(x / columnPitch) * columnPitch;
    columns.set(column, [...(columns.get(column) ?? []), {top: y - clearance, bottom: y + height + clearance}]);
  };
  for (const card of picture.cards.values()) add(card.x, card.y, card.height);
  for (const frame of picture.frames.values()) add(frame.x, frame.y, titleHeight);
  return columns;
}

/**
 * The height at which a line crosses a column: its goal's if that is free, else its own, else the best gap.
 * @param {Obstacle[]} column
 * @param {number} y
 * @param {number} goal
 * @param {number} lane keeps lines apart that share a gap
 */
function crossing(column, y, goal, lane) {
  const isFree = (/** @type {number} */ at) => column.every(({top, bottom}) => at <= top || at >= bottom);
  const detour = (/** @type {number} */ at) => Math.abs(at - y) + 1.1 * Math.abs(at - goal);
  const gaps = column.flatMap(({top, bottom}) => [top - lane, bottom + lane]).sort((a, b) => detour(a) - detour(b));
  return [goal, y, ...gaps].find(isFree) ?? y;
}

/**
 * The points at which a line enters each column between its two cards.
 * @param {Map<number, Obstacle[]>} columns
 * @param {Point} from the x of the first card's column, and the height at which the line starts
 * @param {Point} to the same for its end
 */
function crossings(columns, from, to) {
  const step = Math.sign(to.x - from.x) * columnPitch;
  const lane = 2 + (Math.abs(Math.round(to.y / 13)) % 5) * 4;
  const points = [from];
  for (let x = from.x + step; x !== to.x; x += step) {
    points.push({x, y: crossing(columns.get(x) ?? [], points[points.length - 1].y, to.y, lane)});
  }
  return points.slice(1);
}

/** @param {Rect} card */
function level(card) {
  return {x: card.x, y: card.y + card.height / 2};
}

/**
 * Spreads the lines that meet one side of a card along that side, in the order of the heights that they head for.
 * @param {{line: Line, from: Rect, to: Rect}[]} lines
 * @param {Map<number, Obstacle[]>} columns
 * @returns {Map<string, Point>} by "from " or "to " and the line's ID
 */
function anchors(lines, columns) {
  /** @type {Map<string, {key: string, card: Rect, x: number, otherY: number}[]>} */
  const sides = new Map();
  const add = (/** @type {string} */ key, /** @type {Rect} */ card, /** @type {Point} */ other) => {
    const x = other.x >= card.x ? card.x + card.width : card.x;
    const side = `${x} ${card.y}`;
    sides.set(side, [...(sides.get(side) ?? []), {key, card, x, otherY: other.y}]);
  };
  for (const {line, from, to} of lines) {
    const between = crossings(columns, level(from), level(to));
    add(`from ${line.id}`, from, between[0] ?? level(to));
    add(`to ${line.id}`, to, between.at(-1) ?? level(from));
  }
  return new Map([...sides.values()].flatMap((side) =>
    side.sort((a, b) => a.otherY - b.otherY).map(({key, card, x}, i) => {
      const step = Math.min(13, (card.height - 14) / side.length);
      return [key, {x, y: card.y + card.height / 2 + (i - (side.length - 1) / 2) * step}];
    })));
}

/**
 * @param {Point} from
 * @param {Point} to
 * @param {number} bend the x of both control points
 */
function curve(from, to, bend = (from.x + to.x) / 2) {
  return `C${bend} ${from.y} ${bend} ${to.y} ${to.x} ${to.y}`;
}

/**
 * A straight route between two cards of which one stands right above the other, if they do.
 * @param {Rect} from
 * @param {Rect} to
 * @param {Picture} picture
 * @returns {Route | undefined}
 */
function upright(from, to, picture) {
  const isBetween = (/** @type {Rect} */ card) => card.x === from.x && (card.y - from.y) * (card.y - to.y) < 0;
  if (from.x !== to.x || from === to || [...picture.cards.values()].some(isBetween)) return undefined;
  const down = to.y > from.y;
  const x = from.x + (down ? 0.74 : 0.5) * from.width;
  const [start, tip] = down ? [from.y + from.height, to.y] : [from.y, to.y + to.height];
  const end = tip + (down ? -arrowLength : arrowLength);
  const middle = {x, y: start + (down ? 16 : -16)};
  return {path: `M${x} ${start}V${end}`, tip: {x, y: tip}, angle: down ? 90 : 270, middle};
}

/**
 * @param {Scene} scene
 * @param {Picture} picture
 * @returns {Map<string, Route>}
 */
export function route(scene, picture) {
  const lines = [...scene.lines.values()].flatMap((line) => {
    const [from, to] = [picture.cards.get(line.from), picture.cards.get(line.to)];
    return from && to ? [{line, from, to, straight: upright(from, to, picture)}] : [];
  });
  const columns = obstacles(picture);
  const points = anchors(lines.filter(({straight}) => !straight), columns);

  return new Map(lines.map(({line, from, to, straight}) => {
    if (straight) return [line.id, straight];
    let at = points.get(`from ${line.id}`) ?? from;
    const tip = points.get(`to ${line.id}`) ?? to;
    const heading = to.x > from.x ? 1 : -1;
    const angle = heading > 0 ? 0 : 180;
    const end = {x: tip.x - heading * arrowLength, y: tip.y};
    let path = `M${at.x} ${at.y}`;

    if (from.x === to.x) { // a loop on the right of the column
      const reach = Math.min(62, 34 + Math.abs(end.y - at.y) / 12);
      const middle = {x: at.x + 0.75 * reach + 1, y: (at.y + end.y) / 2};
      return [line.id, {path: path + curve(at, end, at.x + reach), tip, angle, middle}];
    }
    for (const {x, y} of crossings(columns, {x: from.x, y: at.y}, {x: to.x, y: end.y})) {
      const [enter, leave] = heading > 0 ? [x, x + cardWidth] : [x + cardWidth, x];
      path += `${curve(at, {x: enter, y})}H${leave}`;
      at = {x: leave, y};
    }
    const middle = {x: (at.x + end.x) / 2, y: (at.y + end.y) / 2};
    return [line.id, {path: path + curve(at, end), tip, angle, middle}];
  }));
}
