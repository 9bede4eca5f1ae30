// Sorts things into columns so that traffic runs from left to right, and few lines cross.

/** @typedef {{column: number, row: number}} Slot */
/** @typedef {{from: string, to: string}} Arrow */

class Neighbours {
  /**
   * @param {string[]} ids
   * @param {Arrow[]} arrows
   */
  constructor(ids, arrows) {
    /** @type {Map<string, {callers: Set<string>, callees: Set<string>}>} */
    this.of = new Map(ids.map((id) => [id, {callers: new Set(), callees: new Set()}]));
    for (const {from, to} of arrows) {
      if (from === to || !this.of.has(from) || !this.of.has(to)) continue;
      this.of.get(to)?.callers.add(from);
      this.of.get(from)?.callees.add(to);
    }
  }

  /** @param {string} id */
  callers(id) {
    return [...(this.of.get(id)?.callers ?? [])];
  }

  /** @param {string} id */
  callees(id) {
    return [...(this.of.get(id)?.callees ?? [])];
  }
}

/**
 * Gives each thing a depth that is greater than its callers'. In a cycle, the thing with fewest callers comes first.
 * @param {string[]} ids
 * @param {Neighbours} near
 */
function depths(ids, near) {
  /** @type {Map<string, number>} */
  const depth = new Map();
  const waiting = new Map(ids.map((id) => [id, near.callers(id).length]));
  while (waiting.size > 0) {
    const [next] = [...waiting].reduce((best, other) => (other[1] < best[1] ? other : best));
    waiting.delete(next);
    depth.set(next, Math.max(0, ...near.callers(next).map((caller) => (depth.get(caller) ?? -1) + 1)));
    for (const callee of near.callees(next)) {
      const callers = waiting.get(callee);
      if (callers !== undefined) waiting.set(callee, callers - 1);
    }
  }
  // A thing that nobody calls stands just before the first thing that it calls.
  for (const id of ids.filter((id) => near.callers(id).length === 0 && near.callees(id).length > 0)) {
    depth.set(id, Math.min(...near.callees(id).map((callee) => depth.get(callee) ?? 1)) - 1);
  }
  return depth;
}

/**
 * Lays things out afresh. Deeper chains than maxDepth share columns, and a column that is too tall is split.
 * @param {string[]} ids
 * @param {Arrow[]} arrows
 * @param {number} maxDepth
 * @returns {Map<string, Slot>}
 */
export function arrange(ids, arrows, maxDepth) {
  const near = new Neighbours(ids, arrows);
  const depth = depths(ids, near);
  const squeeze = Math.min(1, maxDepth / (Math.max(...depth.values()) + 1));
  const maxRows = Math.max(6, Math.ceil(1.5 * Math.sqrt(ids.length)));

  /** @type {string[][]} */
  const layers = [];
  for (const [id, own] of depth) (layers[Math.floor(own * squeeze)] ??= []).push(id);
  const columns = layers.flatMap((layer) => {
    const parts = Math.ceil(layer.length / maxRows);
    const size = Math.ceil(layer.length / parts);
    return Array.from({length: parts}, (_, i) => layer.slice(i * size, (i + 1) * size));
  });

  /** @type {Map<string, Slot>} */
  const slots = new Map();
  const tallest = Math.max(...columns.map((column) => column.length));
  const assign = (/** @type {string[]} */ members, /** @type {number} */ column) =>
    members.forEach((id, i) => slots.set(id, {column, row: i + (tallest - members.length) / 2}));
  columns.forEach(assign);

  // Each sweep moves a thing toward the mean row of its neighbours.
  const meanRow = (/** @type {string} */ id) => {
    const rows = [...near.callers(id), ...near.callees(id)].map((other) => slots.get(other)?.row ?? 0);
    return rows.length > 0 ? rows.reduce((a, b) => a + b) / rows.length : tallest;
  };
  for (let sweep = 0; sweep < 6; sweep++) {
    columns.forEach((members, column) => assign(members.sort((a, b) => meanRow(a) - meanRow(b)), column));
  }
  return slots;
}

/**
 * Gives each new thing a slot at the foot of a column. No other slot changes.
 * @param {Map<string, Slot>} slots
 * @param {string[]} ids
 * @param {Arrow[]} arrows
 * @param {number} maxDepth up to which new columns may be added on the right
 */
export function extend(slots, ids, arrows, maxDepth) {
  const near = new Neighbours(ids, arrows);
  const last = Math.max(...[...slots.values()].map((slot) => slot.column));
  const columnsOf = (/** @type {string[]} */ others) => others.flatMap((other) => slots.get(other)?.column ?? []);
  for (const id of ids.filter((id) => !slots.has(id))) {
    const callers = columnsOf(near.callers(id));
    const callees = columnsOf(near.callees(id));
    const wanted = callers.length > 0 ? Math.max(...callers) + 1 : Math.min(last + 1, ...callees) - 1;
    const column = Math.max(0, Math.min(wanted, Math.max(last, maxDepth - 1)));
    const rows = [...slots.values()].filter((slot) => slot.column === column).map((slot) => slot.row);
    slots.set(id, {column, row: Math.max(-1, ...rows) + 1});
  }
}
