// Draws a scene in SVG. Each card and line keeps its element from one update to the next, and with it the focus.

import {byID, patch, set, svg} from "map/dom.js";
import {route} from "map/routes.js";
import {groupID, totalBytes, worstVerdict} from "map/scene.js";
import {bytes, contents, fullName, members, namespaceOf, portNames, some} from "map/words.js";

/** @import {Route} from "map/routes.js" */

/** @type {Record<Verdict, string>} */
const signs = {"allowed": "", "denied": "×", "dry-run": "!", "refused": "?", "unanswered": "?"};

/** With more lines than this, they are paler, and only those that are lit name their ports. */
const crowd = 30;

const ruler = new OffscreenCanvas(1, 1).getContext("2d");

/**
 * Shortens a name in the middle, since names often differ only in their ends.
 * @param {string} name
 * @param {number} width
 */
function shorten(name, width) {
  if (!ruler) return name;
  ruler.font = "600 13.5px Inter, system-ui, sans-serif";
  let text = name;
  for (let kept = Math.min(name.length - 1, 30); ruler.measureText(text).width > width && kept > 2; kept--) {
    text = `${name.slice(0, Math.ceil(kept / 2))}…${name.slice(-Math.floor(kept / 2))}`;
  }
  return text;
}

/**
 * Gives a namespace the same colour on every map. Red and amber are left to the verdicts.
 * @param {SVGElement} element
 * @param {End} end
 */
function tint(element, end) {
  const hash = [...namespaceOf(end)].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 7);
  element.style.setProperty("--hue", String(140 + (hash % 8) * 25));
  element.style.setProperty("--chroma", end.kind === "workload" ? "0.13" : "0");
}

/** @param {Point} point */
function translate({x, y}) {
  return `translate(${x} ${y})`;
}

/** @param {Verdict} verdict */
function badge(verdict) {
  return verdict === "allowed" ? [] : [svg("circle", {r: 9}), svg("text", {class: "sign", y: 4}, signs[verdict])];
}

/** @param {string} text */
function label(text) {
  const width = 6.5 * text.length + 9;
  return svg("g", {class: "port"}, svg("rect", {x: -width / 2, y: -8, width, height: 16, rx: 8}),
    svg("text", {y: 4}, text));
}

/** One of the picture's layers, with an element for each ID. */
class Layer {
  /** @type {Map<string, SVGElement>} */
  elements = new Map();

  /** @param {string} id */
  constructor(id) {
    this.parent = byID(id, SVGGElement);
  }

  /**
   * @template T
   * @param {Map<string, T>} items
   * @param {(element: SVGElement, item: T, id: string) => void} draw
   */
  update(items, draw) {
    for (const [id, element] of this.elements) {
      if (items.has(id)) continue;
      element.remove();
      this.elements.delete(id);
    }
    for (const [id, item] of items) {
      const element = this.elements.get(id) ?? this.parent.appendChild(svg("g", {"data-id": id}));
      this.elements.set(id, element);
      draw(element, item, id);
    }
  }
}

export class Drawing {
  #world = byID("world", SVGGElement);
  #frames = new Layer("frames");
  #lines = new Layer("lines");
  #marks = new Layer("marks");
  #cards = new Layer("cards");

  /** @param {string} id */
  card(id) {
    return this.#cards.elements.get(id);
  }

  /**
   * @param {Scene} scene
   * @param {Picture} picture
   * @param {boolean} glide whether things move to their new places slowly
   */
  draw(scene, picture, glide) {
    this.#world.classList.toggle("gliding", glide);
    this.#world.classList.toggle("crowded", scene.lines.size > crowd);
    const cards = [...scene.cards.values()];

    this.#frames.update(picture.frames, (element, frame, group) => {
      const end = cards.find((card) => card.group === group)?.ends[0];
      if (!end) return;
      tint(element, end);
      set(element, {class: `frame ${end.kind}`, transform: translate(frame)});
      patch(element, [
        svg("rect", {width: frame.width, height: frame.height, rx: 14}),
        svg("text", {"x": 15, "y": 22, "data-group": groupID(group)}, shorten(group, frame.width - 30)),
      ]);
    });
    this.#cards.update(picture.cards, (element, rect, id) => {
      const card = scene.cards.get(id);
      if (card) drawCard(element, card, rect);
    });

    const routes = route(scene, picture);
    const most = Math.max(1, ...[...scene.lines.values()].map((line) => totalBytes(line.links)));
    this.#lines.update(routes, (element, {path, tip, angle}, id) => {
      const links = scene.lines.get(id)?.links ?? [];
      // A line that carries allowed traffic stays solid, and its mark shows what else happened.
      const verdict = links.some((link) => link.verdicts.includes("allowed")) ? "allowed" : worstVerdict(links);
      const width = 1.3 + 5 * Math.cbrt(totalBytes(links) / most);
      if (!element.firstChild) element.append(...["stroke", "head", "grip"].map((name) => svg("path", {class: name})));
      const [stroke, head, grip] = element.children;
      const half = (3 + width / 2).toFixed(1);
      set(element, {class: `line ${verdict}`});
      set(stroke, {"d": path, "stroke-width": width.toFixed(1)});
      set(head, {d: `M0 0L-9 -${half}V${half}Z`, transform: `${translate(tip)} rotate(${angle})`});
      set(grip, {d: path});
    });
    this.#drawMarks(scene, routes);
  }

  /**
   * Marks each line with its verdict if it has failed, and else with its port, where there is room.
   * @param {Scene} scene
   * @param {Map<string, Route>} routes
   */
  #drawMarks(scene, routes) {
    const linksOf = (/** @type {string} */ id) => scene.lines.get(id)?.links ?? [];
    const taken = [...routes].filter(([id]) => worstVerdict(linksOf(id)) !== "allowed").map(([, {middle}]) => middle);
    this.#marks.update(routes, (element, {middle}, id) => {
      const verdict = worstVerdict(linksOf(id));
      const hasRoom = taken.every(({x, y}) => Math.abs(x - middle.x) > 40 || Math.abs(y - middle.y) > 17);
      if (hasRoom) taken.push(middle);
      set(element, {class: `mark ${verdict}`, transform: translate(middle)});
      patch(element, hasRoom ? [label(some(portNames(linksOf(id)), 1))] : badge(verdict));
    });
  }

  /**
   * Lights some cards and lines, and dims the others. Without any, nothing is dimmed.
   * @param {Set<string>} lit
   * @param {string} chosen the card that the panel describes
   */
  light(lit, chosen) {
    this.#world.classList.toggle("dimming", lit.size > 0);
    for (const layer of [this.#lines, this.#marks, this.#cards]) {
      for (const [id, element] of layer.elements) {
        element.classList.toggle("lit", lit.has(id));
        element.classList.toggle("chosen", id === chosen);
      }
    }
  }

  /** Makes one card the map's only stop for the Tab key. @param {string} wanted */
  offerFocus(wanted) {
    const stop = this.card(wanted) ?? this.#cards.parent.firstElementChild;
    for (const element of this.#cards.elements.values()) set(element, {tabindex: element === stop ? 0 : -1});
  }
}

/**
 * @param {SVGElement} element
 * @param {Card} card
 * @param {Rect} rect
 */
function drawCard(element, card, rect) {
  const [end] = card.ends;
  const name = card.closed ? end.section?.title ?? card.group : end.name;
  const inside = end.section ? `${card.ends.length} in ${shorten(end.section.namespace, 100)}` : contents(card.ends);
  const about = card.closed ? inside : `${members(end)} · ${bytes(totalBytes(card.links))}`;
  const title = card.closed ? card.group : fullName(end);
  const verdict = worstVerdict(card.links);
  tint(element, end);
  set(element, {
    "class": card.closed ? "card closed" : "card", "transform": translate(rect), "role": "button",
    "aria-label": `${title}, ${about}${verdict === "allowed" ? "" : `, some ${verdict}`}`,
  });
  const size = {class: "box", width: rect.width, height: rect.height, rx: 9};
  const corner = translate({x: rect.width - 16, y: 0});
  const mark = svg("g", {class: `mark lit ${verdict}`, transform: corner}, ...badge(verdict));
  patch(element, [
    svg("title", {}, title),
    ...(card.closed ? [svg("rect", {...size, x: 6, y: 4, width: rect.width - 12})] : []),
    svg("rect", size),
    svg("rect", {class: "stripe", x: 8, y: 11, width: 3, height: rect.height - 22, rx: 1.5}),
    svg("text", {class: "name", x: 18, y: 21}, shorten(name, rect.width - 25)),
    svg("text", {class: "about", x: 18, y: 37}, about),
    ...(card.closed ? [mark] : []),
  ]);
}
