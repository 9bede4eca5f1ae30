// Puts numbers and names into words.

/**
 * @param {number} n
 * @param {string} thing
 */
export function count(n, thing) {
  const plural = thing.endsWith("s") ? "es" : "s";
  return `${n.toLocaleString("en")} ${thing}${n === 1 ? "" : plural}`;
}

/** @param {number} n */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const value = n / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

/** @param {End} end */
export function namespaceOf(end) {
  return end.section?.namespace ?? end.group;
}

/** @param {End} end */
export function fullName(end) {
  return end.kind === "workload" ? `${namespaceOf(end)}/${end.name}` : end.name;
}

/** What an end consists of. @param {End} end */
export function members(end) {
  return count(end.memberCount, end.kind === "workload" ? "pod" : "address");
}

/** What a closed group consists of. @param {End[]} ends */
export function contents(ends) {
  return count(ends.length, {workload: "workload", node: "node", outside: "peer"}[ends[0].kind]);
}

/** The ports of some links, the busiest first. TCP goes without saying. @param {Link[]} links */
export function portNames(links) {
  return [...new Set(links.flatMap((link) => link.ports.map((port) => port.port.replace("/TCP", ""))))];
}

/**
 * @param {string[]} names
 * @param {number} most
 */
export function some(names, most) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` +${names.length - most}` : "");
}
