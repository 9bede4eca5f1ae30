// Holds what the reader has chosen, and keeps the page in step with that and with the newest snapshot.

import {Camera} from "map/camera.js";
import {byID, html, patch} from "map/dom.js";
import {Drawing} from "map/drawing.js";
import {bounds, Layout} from "map/layout.js";
import {showNotices} from "map/notices.js";
import {button, describe} from "map/panel.js";
import {compose, groupID, lineID, linksOf, search} from "map/scene.js";
import {Sections} from "map/sections.js";
import {fullName} from "map/words.js";

/** A map with more ends and more groups than these starts with its groups closed. */
const mostOpenEnds = 40;
const mostOpenGroups = 3;
const mostMatches = 8;
const smallestReadable = 0.72;

export class Explorer {
  camera = new Camera();
  drawing = new Drawing();
  /** @type {Choices} */
  choices = {hideDNS: false, onlyFailed: false, alone: "", open: new Set()};
  /** @type {Subject | undefined} */
  subject;
  /** What the pointer or the keyboard rests on. @type {Subject | undefined} */
  pointed;
  query = "";
  /** The card that had the focus last. */
  focused = "";
  scene = compose({ends: [], links: [], notes: [], failure: ""}, this.choices);
  /** @type {Picture} */
  picture = {cards: new Map(), frames: new Map()};
  #layout = new Layout();
  #sections = new Sections();
  /** The cards that new flows have added, and that the reader has not seen yet. @type {string[]} */
  #unseen = [];
  /** The groups that have been opened or closed, by default or by the reader. @type {Set<string>} */
  #known = new Set();

  /**
   * @param {Snapshot} snapshot
   * @param {string} span
   */
  constructor(snapshot, span) {
    this.snapshot = snapshot;
    this.span = span;
    this.camera.onMove = () => this.#showUnseen();
  }

  /**
   * Shows newer flows. What is on the map stays where it is.
   * @param {Snapshot} snapshot
   */
  follow(snapshot) {
    this.snapshot = snapshot;
    const before = this.scene.cards;
    if (before.size === 0) {
      this.tidy();
      return;
    }
    this.#render(true);
    this.#unseen.push(...[...this.scene.cards.keys()].filter((id) => !before.has(id)));
    this.#showUnseen();
  }

  /** Moves the map to a new card that is off the screen. */
  revealUnseen() {
    const [id] = this.#unseen;
    const rect = this.picture.cards.get(id);
    if (!rect) return;
    this.camera.reveal(rect);
    this.focus(id);
  }

  /** Lays the map out afresh, and shows as much of it as can be read. */
  tidy() {
    this.#layout = new Layout();
    this.#sections = new Sections();
    this.#unseen = [];
    this.#render(false);
    this.fit(smallestReadable);
  }

  /** Shows other traffic than before, with as many namespaces open as fit. */
  restart() {
    this.#known.clear();
    this.choices.open.clear();
    this.tidy();
  }

  /** Shows all of the map, unless that takes a smaller scale than the given one. */
  fit(least = 0) {
    const rects = [...this.picture.cards.values(), ...this.picture.frames.values()];
    if (rects.length > 0) this.camera.fit(bounds(rects), least, 1.2);
  }

  /** Opens a closed group, or closes an open one. @param {string} group */
  fold(group) {
    const wasOpen = this.choices.open.delete(group);
    if (!wasOpen) this.choices.open.add(group);
    this.subject = undefined;
    this.pointed = undefined;
    this.#layout.repack();
    this.#render(false);
    const frame = this.picture.frames.get(group);
    if (frame) this.camera.fit(frame, smallestReadable, 0.9);
    else this.fit(smallestReadable);
    this.focus([...this.scene.cards.values()].find((card) => card.group === group)?.id ?? "");
  }

  /** Opens all groups if one is closed, and otherwise closes all. */
  foldAll() {
    const cards = [...this.scene.cards.values()];
    this.choices.open = new Set(cards.some((card) => card.closed) ? cards.map((card) => card.group) : []);
    this.tidy();
  }

  /**
   * Describes something in the panel, or closes the panel. An end's group is opened if need be.
   * @param {Subject | undefined} subject
   */
  show(subject) {
    const end = subject && "id" in subject ? this.scene.ends.get(subject.id) : undefined;
    if (end && !this.choices.open.has(end.group)) this.fold(end.group);
    if (end) this.focused = end.id;
    if (JSON.stringify(subject) !== JSON.stringify(this.subject)) byID("panel", HTMLElement).scrollTop = 0;
    this.subject = subject;
    this.#showPanel();
    this.light();
    const target = subject && ("id" in subject ? subject.id : subject.to);
    const rect = target && this.picture.cards.get(this.scene.cardOf.get(target) ?? target);
    if (rect) this.camera.reveal(rect);
  }

  /** Opens a closed group's card, and describes any other. @param {string} id */
  choose(id) {
    const card = this.scene.cards.get(id);
    if (card?.closed) this.fold(card.group);
    else this.show({id});
  }

  /** Shows one end with its peers alone, or everything again if the ID is empty. @param {string} id */
  showAlone(id) {
    this.choices.alone = id;
    this.restart();
    this.focus(id || this.focused);
  }

  /** Gives a card the keyboard's focus. @param {string} id */
  focus(id) {
    const card = this.scene.cards.has(id) ? id : this.scene.cards.keys().next().value ?? "";
    this.focused = card;
    this.drawing.offerFocus(card);
    this.drawing.card(card)?.focus({preventScroll: true});
  }

  /** @param {string} query */
  search(query) {
    byID("search", HTMLInputElement).value = query;
    this.query = query.trim();
    this.#showMatches();
    this.light();
  }

  /** Lights the matches of a search, else what the panel describes, else what is pointed at. */
  light() {
    const cardOf = (/** @type {string} */ id) => this.scene.cardOf.get(id) ?? "";
    const subject = this.subject ?? this.pointed;
    const chosen = this.subject && "id" in this.subject ? this.subject.id : "";
    if (this.query) {
      this.drawing.light(new Set(search(this.scene, this.query).map((end) => cardOf(end.id))), chosen);
      return;
    }
    const links = subject ? linksOf(this.scene, subject) : [];
    const lit = links.flatMap(({from, to}) => [cardOf(from), cardOf(to), lineID(cardOf(from), cardOf(to))]);
    this.drawing.light(new Set(lit), chosen);
  }

  /** @param {boolean} glide */
  #render(glide) {
    const whole = this.snapshot.views[this.span];
    const view = this.#sections.apply(whole, compose(whole, this.choices));
    const {ends} = compose(view, this.choices);
    const fewGroups = new Set([...ends.values()].map((end) => end.group)).size <= mostOpenGroups;
    for (const {group} of ends.values()) {
      if (!this.#known.has(group) && (ends.size <= mostOpenEnds || fewGroups)) this.choices.open.add(group);
      this.#known.add(group);
    }
    this.scene = compose(view, this.choices);
    showNotices(this.snapshot, this.span, this.scene);
    this.#showPanel();
    this.picture = this.#layout.place(this.scene, this.camera.stage);
    this.drawing.draw(this.scene, this.picture, glide);
    this.drawing.offerFocus(this.focused);
    this.#showMatches();
    this.#showButtons();
    this.light();
  }

  #showPanel() {
    const panel = byID("panel", HTMLElement);
    panel.hidden = !this.subject;
    patch(panel, this.subject ? describe(this.scene, this.subject, this.snapshot.suggestions) : []);
  }

  #showMatches() {
    const matches = byID("matches", HTMLElement);
    const found = this.query ? search(this.scene, this.query) : [];
    const rows = found.slice(0, mostMatches).map((end) => button({show: {id: end.id}}, "row", fullName(end)));
    if (found.length === 0) rows.push(html("small", {}, "Nothing matches, with this time span and these filters."));
    if (found.length > mostMatches) rows.push(html("small", {}, `and ${found.length - mostMatches} more`));
    matches.hidden = !this.query;
    patch(matches, rows);
  }

  #showUnseen() {
    this.#unseen = this.#unseen.filter((id) => {
      const rect = this.picture.cards.get(id);
      return rect && !this.camera.shows(rect);
    });
    const button = byID("unseen", HTMLElement);
    const card = this.scene.cards.get(this.#unseen[0]);
    button.hidden = !card;
    if (!card) return;
    const more = this.#unseen.length > 1 ? ` and ${this.#unseen.length - 1} more` : "";
    button.textContent = `New, off the screen: ${card.closed ? card.group : fullName(card.ends[0])}${more}`;
  }

  #showButtons() {
    const anyClosed = [...this.scene.ends.values()].some((end) => this.scene.cards.has(groupID(end.group)));
    byID("fold", HTMLElement).textContent = anyClosed ? "Open all" : "Close all";
    const showAll = byID("show-all", HTMLElement);
    showAll.hidden = !this.choices.alone;
    showAll.textContent = `× Peers of ${this.scene.ends.get(this.choices.alone)?.name ?? "one workload"}`;
  }
}
