// Splits a namespace that has too many workloads to read into sections, which open and close as namespaces do.

/** A namespace with more workloads than this is split. */
const mostUnsplit = 40;
const fewestInSection = 4;

/**
 * Finds workloads whose names begin with the same words, as "billing-api" and "billing-db" do.
 * @param {End[]} ends
 * @param {number} most in one family
 * @param {number} words that the names are to share
 * @returns {[string, End[]][]} with their titles
 */
function families(ends, most, words = 1) {
  const start = (/** @type {End} */ end) => end.name.split("-").slice(0, words).join("-");
  return [...Map.groupBy(ends, start)].flatMap(([prefix, members]) => {
    if (members.length > most) return families(members.filter((end) => end.name !== prefix), most, words + 1);
    return members.length >= fewestInSection ? [[`${prefix}-*`, members]] : [];
  });
}

/**
 * Gathers workloads that talk to each other. Those with few peers choose first, so a hub does not swallow all.
 * @param {End[]} ends
 * @param {Link[]} links
 * @param {number} most in one circle
 * @returns {[string, End[]][]} with their titles
 */
function circles(ends, links, most) {
  const circleOf = new Map(ends.map((end) => [end.id, [end]]));
  const inside = links.filter(({from, to}) => from !== to && circleOf.has(from) && circleOf.has(to));
  /** @type {Map<string, Set<string>>} */
  const peers = new Map(ends.map((end) => [end.id, new Set()]));
  for (const {from, to} of inside) {
    peers.get(from)?.add(to);
    peers.get(to)?.add(from);
  }
  const degree = (/** @type {string} */ id) => peers.get(id)?.size ?? 0;
  const closeness = (/** @type {Link} */ {from, to}) => {
    const [fewer, more] = degree(from) < degree(to) ? [from, to] : [to, from];
    const common = [...peers.get(fewer) ?? []].filter((id) => peers.get(more)?.has(id));
    return (1 + common.length) / Math.sqrt(degree(from) * degree(to));
  };
  const closestFirst = inside.map((link) => ({...link, closeness: closeness(link)}))
    .sort((a, b) => b.closeness - a.closeness);
  for (const {from, to} of closestFirst) {
    const [one, other] = [circleOf.get(from) ?? [], circleOf.get(to) ?? []];
    if (one === other || one.length + other.length > most) continue;
    one.push(...other);
    for (const end of other) circleOf.set(end.id, one);
  }
  return [...new Set(circleOf.values())].filter((members) => members.length >= fewestInSection).map((members) => {
    const hub = members.reduce((best, end) => (degree(end.id) > degree(best.id) ? end : best));
    return [`${hub.name} +`, members];
  });
}

/**
 * Returns the title of each workload's section: by name, else by traffic, else by the alphabet.
 * @param {End[]} ends of one namespace
 * @param {Link[]} links
 */
function split(ends, links) {
  const most = Math.max(20, Math.ceil(1.2 * Math.sqrt(ends.length)));
  /** @type {Map<string, string>} */
  const titles = new Map();
  const take = (/** @type {[string, End[]][]} */ sections) =>
    sections.forEach(([title, members]) => members.forEach((end) => titles.set(end.id, title)));
  const rest = () => ends.filter((end) => !titles.has(end.id));
  take(families(ends, most));
  take(circles(rest(), links, most));
  const others = rest().sort((a, b) => a.name.localeCompare(b.name));
  for (let first = 0; first < others.length; first += most) {
    take([[others.length > most ? `others ${first / most + 1}` : "others", others.slice(first, first + most)]]);
  }
  return titles;
}

/** Remembers each workload's section, so that new flows move none. */
export class Sections {
  /** By namespace, the titles by workload. It is empty for a namespace that stays whole. */
  #titles = /** @type {Map<string, Map<string, string>>} */ (new Map());

  /**
   * Returns the view with each section as a group.
   * @param {View} view
   * @param {Scene} shown the ends and links that the reader's filters leave
   * @returns {View}
   */
  apply(view, shown) {
    const workloads = [...shown.ends.values()].filter((end) => end.kind === "workload");
    for (const [namespace, ends] of Map.groupBy(workloads, (end) => end.group)) {
      const titles = this.#titles.get(namespace) ?? (ends.length > mostUnsplit ? split(ends, shown.links) : new Map());
      this.#titles.set(namespace, titles);
      for (const end of titles.size > 0 ? ends.filter(({id}) => !titles.has(id)) : []) {
        const isFamily = (/** @type {string} */ title) =>
          title.endsWith("*") && end.name.startsWith(title.slice(0, -1));
        titles.set(end.id, [...titles.values()].find(isFamily) ?? "others");
      }
    }
    const ends = view.ends.map((end) => {
      const title = this.#titles.get(end.group)?.get(end.id);
      return title ? {...end, group: `${end.group}/${title}`, section: {namespace: end.group, title}} : end;
    });
    return {...view, ends};
  }
}
