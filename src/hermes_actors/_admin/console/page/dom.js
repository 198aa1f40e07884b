// Building and updating the page. A string only ever becomes a text node or an attribute.

export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Changes only what differs, so that focus, selections and half-filled forms survive an update.
export function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const node of [...parent.childNodes]) if (keyOf(node) && !keys.has(keyOf(node))) node.remove();
  wanted.forEach((fresh, index) => {
    const here = parent.childNodes[index];
    let old = here;
    if (keyOf(fresh)) while (old && keyOf(old) !== keyOf(fresh)) old = old.nextSibling;
    if (old?.nodeName !== fresh.nodeName || keyOf(old) !== keyOf(fresh)) {
      parent.insertBefore(fresh, here ?? null);
      return;
    }
    while (parent.childNodes[index] !== old) parent.childNodes[index].remove();
    copy(old, fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => node.dataset?.key;

function copy(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const handler of ["onclick", "oninput", "onsubmit"]) old[handler] = fresh[handler];
  update(old, [...fresh.childNodes]);
}
