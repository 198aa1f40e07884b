// The one way to draw. `h` describes an element, and `update` makes the page match a description.
//
// A string only ever becomes a text node or an attribute, so outside text stays text. Only what
// differs from the last description is touched, so focus, selections and scrolling are kept.

const SVG = new Set(["svg", "g", "path", "rect", "title"]);
const PROPERTIES = new Set(["value", "checked"]);

// The description that each node was last made to match.
const drawn = new WeakMap();

// Has the page drawn again from what is known. Every event handler is followed by this.
export const redraw = () => dispatchEvent(new Event("redraw"));

// `selector` is like "span.badge.good". A child with a `key` keeps its node wherever it moves.
export function h(selector, { key, ...attributes } = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag: tag || "div", key, attributes: { ...attributes, class: names || null }, children };
}

export function update(parent, children) {
  const wanted = new Map(named(children, ""));
  const nodes = new Map();
  for (const node of [...parent.childNodes]) {
    const { name } = drawn.get(node);
    if (wanted.has(name)) nodes.set(name, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [name, child] of wanted) {
    const node = nodes.get(name) ?? create(child);
    match(node, drawn.get(node)?.child, child);
    drawn.set(node, { name, child });
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// A child with no key is known by its place, which an absent sibling does not change.
function* named(child, place) {
  if (Array.isArray(child)) {
    for (const [index, each] of child.entries()) yield* named(each, `${place}.${index}`);
  } else if (child?.tag) {
    yield [`${child.tag} ${child.key === undefined ? place : `=${child.key}`}`, child];
  } else if (child || child === 0) {
    yield [place, String(child)];
  }
}

function create(child) {
  if (!child.tag) return document.createTextNode("");
  return SVG.has(child.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", child.tag)
    : document.createElement(child.tag);
}

function match(node, old, fresh) {
  if (old === fresh) return;
  if (!fresh.tag) {
    node.data = fresh;
    return;
  }
  // The children come first, since a `select` can only take the value of an option that it has.
  update(node, fresh.children);
  for (const name of Object.keys({ ...old?.attributes, ...fresh.attributes })) {
    const value = fresh.attributes[name];
    if (value !== old?.attributes[name] || (fresh.tag === "select" && name === "value")) {
      set(node, name, value);
    }
  }
}

// Scroll its parent, and not the page, until it is in sight.
function reveal(node) {
  const [own, frame] = [node, node.parentNode].map((it) => it.getBoundingClientRect());
  node.parentNode.scrollTop +=
    Math.min(0, own.top - frame.top) + Math.max(0, own.bottom - frame.bottom);
}

function set(node, name, value) {
  if (name.startsWith("on")) {
    node[name] = (event) => {
      if (value) value(event);
      redraw();
    };
  } else if (PROPERTIES.has(name)) {
    if (node[name] !== value) node[name] = value;
  } else if (name === "reveal") {
    if (value) queueMicrotask(() => reveal(node));
  } else if (name === "style") {
    Object.assign(node.style, value);
  } else if (value === false || value === null || value === undefined) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? "" : value);
  }
}
