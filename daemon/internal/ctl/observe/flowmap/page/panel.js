// Describes a workload, a namespace or a line, beside the map.

import {html} from "map/dom.js";
import {endsOf, groupID, linksOf, totalBytes, totalConnections, worstVerdict} from "map/scene.js";
import {bytes, contents, count, fullName, members, portNames, some} from "map/words.js";

/**
 * What a button does. It is kept in the button, so that buttons that do the same compare as equal.
 * @typedef {{show: Subject} | {fold: string} | {alone: string} | {copy: true} | {close: true}} Action
 */

const longestList = 50;

/**
 * @param {Action} action
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function button(action, className, ...children) {
  return html("button", {"class": className, "data-action": JSON.stringify(action)}, ...children);
}

/** @param {Verdict} verdict */
function tag(verdict) {
  return html("span", {class: `tag ${verdict}`}, verdict);
}

/**
 * @param {string} title
 * @param {Element[]} rows
 * @param {number} unlisted
 */
function list(title, rows, unlisted = 0) {
  const more = unlisted + Math.max(0, rows.length - longestList);
  const rest = more > 0 ? [html("small", {}, `and ${more.toLocaleString("en")} more`)] : [];
  if (rows.length === 0) return html("section", {});
  return html("section", {}, html("h3", {}, title), ...rows.slice(0, longestList), ...rest);
}

/**
 * Lists links, with those first that did not get through, and then the busiest.
 * @param {string} title
 * @param {Link[]} links
 * @param {(link: Link) => string} name
 */
function linkList(title, links, name) {
  const failed = (/** @type {Link} */ link) => Number(worstVerdict([link]) !== "allowed");
  const sorted = links.toSorted((a, b) => failed(b) - failed(a) || totalBytes([b]) - totalBytes([a]));
  return list(title, sorted.map((link) => button({show: {from: link.from, to: link.to}}, "row",
    html("span", {}, name(link), ...link.verdicts.filter((verdict) => verdict !== "allowed").map(tag)),
    html("span", {}, bytes(totalBytes([link]))),
    html("small", {}, `port ${some(portNames([link]), 4)} · ${count(link.connections, "connection")}`))));
}

/** @param {Port} port */
function portRow(port) {
  const facts = [
    `${count(port.connections, "connection")} · ${bytes(port.sent)} sent · ${bytes(port.received)} received`,
    port.service && `through the Service ${port.service}`,
    port.policy,
  ];
  return html("div", {class: "row"},
    html("span", {}, html("b", {}, port.port), tag(port.verdict)), html("span", {}, bytes(totalBytes([port]))),
    ...facts.filter(Boolean).map((fact) => html("small", {}, fact)));
}

/** @param {Link[]} links */
function policyList(links) {
  const policies = new Set(links.flatMap((link) => link.ports.map((port) => port.policy)).filter(Boolean));
  return list("Policies", [...policies].sort().map((policy) => html("div", {class: "row"}, policy)));
}

/** @param {string} text */
function suggestion(text) {
  if (!text) return html("section", {});
  return html("section", {}, html("h3", {}, "Suggested policy", button({copy: true}, "", "Copy")),
    html("pre", {}, text));
}

/**
 * @param {string} title
 * @param {string} about
 * @param {Element[]} actions
 */
function heading(title, about, actions) {
  const close = button({close: true}, "close", "×");
  close.ariaLabel = "Close the details";
  return html("section", {}, close, html("h2", {}, title), html("small", {}, about),
    html("div", {class: "actions"}, ...actions));
}

/** @param {Link[]} links */
function total(links) {
  return `${count(totalConnections(links), "connection")} · ${bytes(totalBytes(links))}`;
}

/**
 * Returns the panel's sections.
 * @param {Scene} scene
 * @param {Subject} subject
 * @param {string[]} suggestions
 */
export function describe(scene, subject, suggestions) {
  const links = linksOf(scene, subject);
  if (links.length === 0) return [heading("No traffic", "There is none with this time span and these filters.", [])];
  const name = (/** @type {string} */ id) => {
    const end = scene.ends.get(id);
    return end ? fullName(end) : endsOf(scene, id)[0].group;
  };
  const bothNames = (/** @type {{from: string, to: string}} */ link) => `${name(link.from)} → ${name(link.to)}`;

  if ("from" in subject) {
    if (links.length > 1) return [heading(bothNames(subject), total(links), []), linkList("Between", links, bothNames)];
    const [link] = links;
    const about = `${total(links)}\nLast seen ${new Date(link.last).toLocaleString()}`;
    const ends = [...new Set([link.from, link.to])].map((id) => button({show: {id}}, "", name(id)));
    return [
      heading(bothNames(link), about, ends), list("Ports", link.ports.map(portRow), link.morePorts),
      suggestion(suggestions[link.suggestion]),
    ];
  }

  const ends = endsOf(scene, subject.id);
  const [end] = ends;
  const own = new Set(ends.map(({id}) => id));
  const arriving = links.filter((link) => !own.has(link.from));
  const leaving = links.filter((link) => !own.has(link.to));
  const inside = links.filter((link) => own.has(link.from) && own.has(link.to));
  if (subject.id === groupID(end.group)) {
    const fold = button({fold: end.group}, "", scene.cards.has(subject.id) ? "Open on the map" : "Close on the map");
    return [
      heading(end.group, `${contents(ends)} · ${total(links)}`, [fold]),
      linkList("Coming in", arriving, bothNames), linkList("Going out", leaving, bothNames),
      linkList("Inside", inside, bothNames),
    ];
  }
  const actions = [
    button({alone: end.id}, "", "Show only its peers"), button({fold: end.group}, "", `Close ${end.group}`),
  ];
  return [
    heading(fullName(end), `${members(end)} · ${total(links)}`, actions),
    linkList("Called by", arriving, (link) => name(link.from)),
    linkList("Calls", [...leaving, ...inside], (link) => name(link.to)),
    policyList(links),
    list(end.kind === "workload" ? "Pods" : "Addresses", end.members.map((member) => html("small", {}, member)),
      end.memberCount - end.members.length),
    suggestion(suggestions[end.suggestion]),
  ];
}
