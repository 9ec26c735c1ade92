// The controls. Each changes the view, and `render` makes the whole page agree with that.

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
const profile = JSON.parse(ui.data.textContent);
const stacks = new Stacks(profile);
const chart = new Chart(ui.scroller, ui.extent, ui.canvas);
const selected = new SelectedBox(ui, chart, (box) => figures.describe(box));
const matcher = new Matcher(stacks.labels.map(({ name }) => name));
const threadChoices = listThreads();

let view = readView();
let rendered = {}; // What the tree, the zoom and the matches were last made for.
let root, figures;
let isMatch = null; // By label.
let matchNumber = -1; // The last that was stepped to.
let isTyping = false;

// All threads; then each comm, heaviest first, followed by its threads if it has several.
// Two recordings have no thread in common, so a comparison offers only the comms.
function listThreads() {
  const choices = [];
  const weights = profile.threads.map(() => 0);
  for (const row of stacks.rows) if (!stacks.isBefore[row]) weights[stacks.thread[row]] += stacks.weights[row];
  const weightOf = (threads) => threads.reduce((sum, thread) => sum + weights[thread], 0);
  const all = [...weights.keys()].sort((a, b) => weights[b] - weights[a]);
  const whole = weightOf(all);
  const offer = (text, threads) => {
    choices.push(threads);
    ui.thread.append(new Option(threads === all ? text : `${text}: ${percent(weightOf(threads), whole)}`));
  };
  const comms = new Map(profile.threads.map(([comm]) => [comm, []]));
  for (const thread of all) comms.get(profile.threads[thread][0]).push(thread);
  offer("All threads", all);
  for (const [comm, threads] of [...comms].sort((a, b) => weightOf(b[1]) - weightOf(a[1]))) {
    if (profile.compares || profile.threads[threads[0]][2] < 0) {
      offer(comm, threads);
      continue;
    }
    if (threads.length > 1) offer(`${comm} (${threads.length} threads)`, threads);
    for (const thread of threads) {
      const [, pid, tid] = profile.threads[thread];
      offer(`${threads.length > 1 ? "\u2003" : ""}${comm} ${pid}/${tid}`, [thread]);
    }
  }
  return choices;
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  ui.theme.textContent = dark ? "Light" : "Dark";
  const present = new Set(stacks.labels.map(({ kind }) => kind));
  const kinds = profile.compares
    ? [["grown", "Larger share"], ["unchanged", "Same"], ["shrunk", "Smaller share"]]
    : Object.entries(KINDS).filter(([kind]) => present.has(kind));
  ui.legend.replaceChildren();
  for (const [kind, text] of [...kinds, ["narrow", "Narrow frames"], ["match", "Search match"]]) {
    const swatch = element("i", "");
    swatch.style.background = new Palette().colour(kind);
    ui.legend.append(element("span", "", swatch, text));
  }
  if (root) chart.draw();
}

function change(changes, { typed = false } = {}) {
  view = { ...view, ...changes };
  writeView(view, typed && isTyping); // One step back undoes all the letters of a search.
  isTyping = typed;
  render();
}

function render() {
  if (!threadChoices[view.thread]) view.thread = 0;
  view.before &&= profile.compares;
  const [path, otherPath] = view.inverted ? [view.leaves, view.zoom] : [view.zoom, view.leaves];
  const isStale = (name, ...inputs) => rendered[name] !== (rendered[name] = JSON.stringify(inputs));
  const treeIsStale = isStale("tree", view.thread, view.inverted, view.before, otherPath);
  if (treeIsStale) plant(otherPath);
  if (isStale("zoom", path, view.part) || treeIsStale) {
    chart.show(root.descend(path), view.part);
    selected.set(null);
  }
  if (isStale("search", view.search, view.syntax)) search();
  else showMatched();
  if (ui.search.value !== view.search) ui.search.value = view.search;
  ui.thread.selectedIndex = view.thread;
  ui.invert.setAttribute("aria-pressed", view.inverted);
  ui.before.setAttribute("aria-pressed", view.before);
  ui.reset.disabled = !(view.zoom.length || view.leaves.length || view.part.length);
}

// Make the tree. It has the stacks that were zoomed in on before the graph was turned over.
function plant(otherPath) {
  const threads = new Set(threadChoices[view.thread]);
  const rows = stacks.rows.filter((row) => threads.has(stacks.thread[row]));
  figures = new Figures(profile, stacks, rows, view.before);
  const tree = { stacks, inverted: view.inverted, showsBefore: view.before };
  const turned = TreeNode.root({ ...tree, inverted: !view.inverted }, "", rows).descend(otherPath);
  root = TreeNode.root(tree, rootName(turned), turned.rows.concat(turned.hiddenRows));
  chart.changeOf = profile.compares ? (node) => figures.change(node) : null;
  findMatches();
  ui.summary.textContent = figures.summary();
  ui.shortfall.textContent = figures.unfinished();
  ui.unfinished.hidden = !ui.shortfall.textContent;
}

function rootName(turned) {
  const { name } = turned.label;
  if (!turned.parent) return "all";
  if (view.inverted) return `all under ${name}`;
  return `all that end in ${stacks.labels[turned.path[0]].name}${turned.depth > 1 ? `, through ${name}` : ""}`;
}

function findMatches() {
  chart.matches = isMatch && new Matches(root, isMatch);
  matchNumber = -1;
}

function searchesExpression() {
  return view.syntax ? view.syntax === "regex" : looksLikeExpression(view.search, matcher.names);
}

async function search() {
  const asExpression = Boolean(view.search) && searchesExpression();
  ui.regex.setAttribute("aria-pressed", asExpression || view.syntax === "regex");
  ui.matched.setAttribute("aria-busy", true);
  const query = rendered.search;
  const found = await matcher.find(view.search, asExpression);
  if (!found || query !== rendered.search) return;
  isMatch = (view.search && found.matches) || null;
  ui.search.setAttribute("aria-invalid", Boolean(found.problem));
  ui.problem.textContent = found.problem ?? "";
  findMatches();
  showMatched();
  chart.draw();
  ui.matched.setAttribute("aria-busy", false);
}

function showMatched() {
  const { matches } = chart;
  const inTree = matches?.weightOf(root.rows) ?? 0;
  ui.previous.disabled = ui.next.disabled = !inTree;
  let text = "";
  if (matches && chart.weight === figures.whole) {
    text = `${percent(inTree, figures.whole)} matched`;
  } else if (matches) {
    const zoomed = matches.weightOf(chart.shown.flatMap((node) => node.rows));
    const all = matches.weightOf(figures.rows);
    text = `${percent(zoomed, chart.weight)} of the zoom matched, ${percent(all, figures.whole)} of all`;
  }
  const place = matchNumber < 0 ? "" : ` (${matchNumber + 1} of ${matches.outermost.length})`;
  ui.matched.textContent = text + place;
}

function zoomTo(node, part = []) {
  change({ [view.inverted ? "leaves" : "zoom"]: node.path, part });
}

function resetZoom() {
  change({ zoom: [], leaves: [], part: [] });
}

function zoomToBox(box) {
  if (box.run?.length > 1) zoomTo(box.parent, [box.first, box.first + box.run.length]);
  else if (box.node === root) resetZoom();
  else zoomTo(box.node ?? box.run[0]);
}

// Select another match. If it cannot be read, zoom to the outermost caller in which it can.
function stepToMatch(direction) {
  const nodes = chart.matches?.outermost;
  if (!nodes?.length) return;
  matchNumber = (Math.max(matchNumber, direction < 0 ? 0 : -1) + direction + nodes.length) % nodes.length;
  const match = nodes[matchNumber];
  if (!(chart.boxOf(match)?.width >= NARROWEST_TEXT)) {
    let frame = match;
    while (frame.parent && (match.weight * chart.width) / frame.parent.weight >= NARROWEST_TEXT) frame = frame.parent;
    zoomTo(frame);
  }
  showMatched();
  selected.reveal(chart.boxOf(match));
}

// A finger cannot hover, so its first tap on a box shows the figures, and its second zooms.
function onClick(event, isTouch) {
  const box = chart.boxAt(event);
  if (isTouch && box !== selected.box) selected.set(box);
  // The first half of a double click has zoomed, and another frame now lies under the pointer.
  else if (box && (isTouch || event.detail < 2)) zoomToBox(box);
}

const SHORTCUTS = {
  "/": () => ui.search.select(),
  i: () => ui.invert.click(),
  c: () => selected.copyName(),
  n: () => stepToMatch(1),
  N: () => stepToMatch(-1),
  Escape: resetZoom,
  Enter() {
    if (selected.box) zoomToBox(selected.box);
    selected.reveal(chart.boxOf(chart.focus));
  },
};

function onKey(event) {
  const { key, target } = event;
  if (event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    // The browser's own search cannot see into the canvas.
    if (key !== "f") return;
    ui.search.select();
  } else if (target === ui.search && key === "Enter") {
    stepToMatch(event.shiftKey ? -1 : 1);
  } else if (target === ui.search && key === "Escape") {
    change({ search: "", syntax: "" });
    ui.scroller.focus();
  } else if (target.matches("input, select, pre") || (key === "Enter" && target.matches("button, summary"))) {
    return;
  } else if (key.startsWith("Arrow")) {
    ui.scroller.focus();
    selected.move(key);
  } else if (Object.hasOwn(SHORTCUTS, key)) {
    SHORTCUTS[key]();
  } else {
    return;
  }
  event.preventDefault();
}

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
let lastPointerType;
darkScheme.onchange = () => setTheme(darkScheme.matches);
ui.theme.onclick = () => setTheme(!document.documentElement.classList.contains("dark"));
ui.invert.onclick = () => change({ inverted: !view.inverted, part: [] });
ui.before.onclick = () => change({ before: !view.before, part: [] });
ui.thread.onchange = () => change({ thread: ui.thread.selectedIndex, part: [] });
ui.search.oninput = () => change({ search: ui.search.value }, { typed: true });
ui.regex.onclick = () => change({ syntax: searchesExpression() ? "text" : "regex" });
ui.previous.onclick = () => stepToMatch(-1);
ui.next.onclick = () => stepToMatch(1);
ui.reset.onclick = resetZoom;
ui.copy.onclick = () => selected.copyName();
ui.scroller.onscroll = () => {
  chart.draw();
  selected.refresh();
};
ui.canvas.onpointerdown = (event) => (lastPointerType = event.pointerType);
ui.canvas.onpointermove = (event) => event.pointerType !== "touch" && selected.hover(event);
ui.canvas.onpointerleave = (event) => event.pointerType !== "touch" && selected.pointer && selected.set(null);
ui.canvas.onclick = (event) => onClick(event, lastPointerType === "touch");
document.onkeydown = onKey;
// Back, Forward and a link to another view of this page all come here.
onpopstate = onpageshow = () => {
  [view, isTyping] = [readView(), false];
  render();
};

ui.before.hidden = !profile.compares;
ui.account.textContent = profile.account || "`pyunwind doctor` says why, and what to do.";
setTheme(darkScheme.matches);
render();
new ResizeObserver(() => {
  chart.resize();
  selected.refresh();
}).observe(ui.scroller);
