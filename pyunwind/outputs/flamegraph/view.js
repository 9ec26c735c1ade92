// What the reader has chosen to see. It is kept in the URL, so that reload, Back and a link all restore it.

const DEFAULT_VIEW = {
  search: "",
  syntax: "", // "text" or "regex", where the reader has overruled the guess.
  thread: 0, // An index into the menu.
  inverted: false,
  before: false, // In a comparison, whether the base is drawn.
  zoom: [], // A path from the root. While the graph is inverted, it chooses the stacks that are shown.
  leaves: [], // Likewise from the leaves.
  part: [], // Where only some children of the zoomed frame are shown: the first, and the one after the last.
};

function readView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = { ...DEFAULT_VIEW };
  for (const [key, usual] of Object.entries(DEFAULT_VIEW)) {
    const text = given.get(key);
    if (!text) continue;
    if (Array.isArray(usual)) view[key] = /^\d+(\.\d+)*$/.test(text) ? text.split(".").map(Number) : [];
    else if (typeof usual === "number") view[key] = Number.parseInt(text) || 0;
    else view[key] = typeof usual === "boolean" ? text === "true" : text;
  }
  return view;
}

// With `amends`, Back skips the view that this one follows.
function writeView(view, amends) {
  if (location.protocol === "about:") return; // A notebook's frame has no URL of its own.
  const changed = Object.entries(view).filter(([key, value]) => `${value}` !== `${DEFAULT_VIEW[key]}`);
  const query = new URLSearchParams(changed.map(([key, value]) => [key, [value].flat().join(".")]));
  if (`${query}` !== location.hash.slice(1)) history[amends ? "replaceState" : "pushState"](null, "", `#${query}`);
}
