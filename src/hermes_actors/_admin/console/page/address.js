// The view's state, which is in the address as `#view?name=value`. So Reload and Back keep it.

export function address() {
  const [, view, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

// Empty values are left out.
export function href({ view, ...state }) {
  const query = String(new URLSearchParams(Object.entries(state).filter(([, value]) => value)));
  return `#${view}${query && `?${query}`}`;
}

export const hrefWith = (changes) => href({ ...address(), ...changes });

// With `replace`, Back skips this step. That is for typing, and for keys that are held down.
export function go(place, { replace = false } = {}) {
  if (replace) location.replace(href(place));
  else location.assign(href(place));
}

export const change = (changes, options) => go({ ...address(), ...changes }, options);
