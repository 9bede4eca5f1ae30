// Pans and zooms the map, by pointer, by wheel and on request.

import {byID, set} from "map/dom.js";

const margin = 28;
const [smallest, largest] = [0.05, 3];

/** A pointer that moves less than this between press and release has clicked. */
const clickSlack = 4;

export class Camera {
  #map = byID("map", SVGSVGElement);
  #world = byID("world", SVGGElement);
  #x = 0;
  #y = 0;
  #scale = 1;
  /** Repeats the last fit, until the reader moves the map. @type {(() => void) | undefined} */
  #refit;
  /** @type {(() => void) | undefined} */
  onMove;

  constructor() {
    addEventListener("resize", () => this.#refit?.());
    this.#map.addEventListener("wheel", (event) => {
      event.preventDefault();
      const {left, top} = this.stage;
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * 30;
      this.zoom(Math.exp(-pixels / (event.ctrlKey ? 120 : 500)), {x: event.clientX - left, y: event.clientY - top});
    }, {passive: false});

    let travelled = 0;
    this.#map.addEventListener("pointerdown", () => {
      travelled = 0;
    });
    this.#map.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1) return;
      travelled += Math.hypot(event.movementX, event.movementY);
      if (travelled < clickSlack) return;
      this.#map.setPointerCapture(event.pointerId);
      this.pan(event.movementX, event.movementY);
    });
    this.#map.addEventListener("click", (event) => {
      if (travelled >= clickSlack) event.stopImmediatePropagation();
    }, {capture: true});
  }

  get stage() {
    return this.#map.getBoundingClientRect();
  }

  /**
   * @param {number} right
   * @param {number} down
   */
  pan(right, down) {
    this.#refit = undefined;
    this.#x += right;
    this.#y += down;
    set(this.#world, {transform: `translate(${this.#x} ${this.#y}) scale(${this.#scale})`});
    this.onMove?.();
  }

  /** Whether all of a card is on the stage. @param {Rect} rect */
  shows(rect) {
    const {width, height} = this.stage;
    const [left, top] = [this.#x + rect.x * this.#scale, this.#y + rect.y * this.#scale];
    const [right, bottom] = [left + rect.width * this.#scale, top + rect.height * this.#scale];
    return left >= 0 && top >= 0 && right <= width && bottom <= height;
  }

  /**
   * @param {number} factor
   * @param {Point} around the point of the stage that stays where it is
   */
  zoom(factor, around = {x: this.stage.width / 2, y: this.stage.height / 2}) {
    const scale = Math.min(largest, Math.max(smallest, this.#scale * factor));
    const growth = scale / this.#scale - 1;
    this.#scale = scale;
    this.pan((this.#x - around.x) * growth, (this.#y - around.y) * growth);
  }

  /**
   * Fills the stage with a part of the map. If the part does not fit at the least scale, its top left corner shows.
   * @param {Rect} rect
   * @param {number} least
   * @param {number} most
   */
  fit(rect, least, most) {
    const {width, height} = this.stage;
    const scale = Math.min((width - 2 * margin) / rect.width, (height - 2 * margin) / rect.height, most);
    this.#scale = Math.max(smallest, least, scale);
    this.#x = Math.max(margin, (width - rect.width * this.#scale) / 2) - rect.x * this.#scale;
    this.#y = Math.max(margin, (height - rect.height * this.#scale) / 2) - rect.y * this.#scale;
    this.pan(0, 0);
    this.#refit = () => this.fit(rect, least, most);
  }

  /** Moves only as far as is needed to show a card, and zooms in if it is too small to read. @param {Rect} rect */
  reveal(rect) {
    if (this.#scale < 0.5) {
      this.fit(rect, 0.8, 0.8);
      return;
    }
    const shift = (/** @type {number} */ start, /** @type {number} */ size, /** @type {number} */ room) =>
      Math.max(0, margin - start) + Math.min(0, room - margin - start - size * this.#scale);
    this.pan(shift(this.#x + rect.x * this.#scale, rect.width, this.stage.width),
      shift(this.#y + rect.y * this.#scale, rect.height, this.stage.height));
  }
}
