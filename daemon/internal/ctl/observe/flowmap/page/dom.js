// Makes and finds elements. All text enters the page as text nodes, so no name can become markup.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byID(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/**
 * Writes only the attributes that differ, so that a redraw with nothing new costs no layout.
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string | number>} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * @param {keyof HTMLElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
export function html(tag, attributes, ...children) {
  const element = set(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
export function svg(tag, attributes, ...children) {
  const element = set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

/**
 * Replaces only the children that differ, so that an update keeps the reader's focus and selected text.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function patch(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-action");
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
  if (focused && !parent.contains(document.activeElement)) {
    const same = [...parent.querySelectorAll("button")].find((button) => button.dataset.action === focused);
    same?.focus({preventScroll: true});
  }
}
