// The controls, the tooltip and the keyboard. Text from the profile enters the page only as text nodes.

const KINDS = {
  user: "User",
  inlined: "Inlined",
  kernel: "Kernel",
  jit: "JIT",
  unfinished: "Unfinished stack",
  match: "Search match",
};

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
const profile = JSON.parse(ui.data.textContent);
const stacks = new Stacks(profile);
const chart = new Chart(ui.scroller, ui.extent, ui.canvas);
const threadChoices = [];
let root;
let selected;

function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

const percent = (weight, whole) => `${((100 * weight) / (whole || 1)).toFixed(2)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function amount(samples, period) {
  const text = counted(samples, "sample");
  if (!period) return text;
  if (profile.unit !== "nanoseconds") return `${text}, ${counted(period, "event")}`;
  return `${text}, ${period < 1e9 ? `${(period / 1e6).toFixed(1)} ms` : `${(period / 1e9).toFixed(2)} s`}`;
}

// All threads; then each comm, heaviest first, followed by its threads if it has several.
function listThreads() {
  const weights = profile.threads.map(() => 0);
  stacks.thread.forEach((thread, row) => (weights[thread] += stacks.weights[row]));
  const weightOf = (threads) => threads.reduce((sum, thread) => sum + weights[thread], 0);
  const all = [...weights.keys()].sort((a, b) => weights[b] - weights[a]);
  const whole = weightOf(all);
  const offer = (text, threads) => {
    threadChoices.push(threads);
    ui.thread.append(new Option(threads === all ? text : `${text}: ${percent(weightOf(threads), whole)}`));
  };
  const comms = new Map(profile.threads.map(([comm]) => [comm, []]));
  for (const thread of all) comms.get(profile.threads[thread][0]).push(thread);
  offer("All threads", all);
  for (const [comm, threads] of [...comms].sort((a, b) => weightOf(b[1]) - weightOf(a[1]))) {
    if (threads.length > 1) offer(`${comm} (${threads.length} threads)`, threads);
    for (const thread of threads) {
      const [, pid, tid] = profile.threads[thread];
      offer(`${threads.length > 1 ? "\u2003" : ""}${comm} ${pid}/${tid}`, [thread]);
    }
  }
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  ui.theme.textContent = dark ? "Light" : "Dark";
  ui.legend.replaceChildren();
  for (const [kind, text] of Object.entries(KINDS)) {
    const swatch = element("i", "");
    swatch.style.background = shades(kind)[3];
    ui.legend.append(element("span", "", swatch, text));
  }
  if (root) chart.draw();
}

function rebuild() {
  const threads = new Set(threadChoices[ui.thread.selectedIndex]);
  root = stacks.root((thread) => threads.has(thread), ui.invert.getAttribute("aria-pressed") === "true");
  ui.summary.textContent = [profile.event, amount(root.samples, root.period)].filter(Boolean).join(": ");
  zoom(root);
  search();
}

function zoom(node) {
  select(null);
  ui.reset.disabled = node === root;
  chart.show(node);
}

// `operator()` is meant as text and `^gc_` as a pattern, so a name may match either way.
function search() {
  const query = ui.search.value.toLowerCase();
  let pattern = null;
  try {
    pattern = new RegExp(ui.search.value, "i");
  } catch {
    // Half-typed patterns are searched as text alone.
  }
  for (const label of stacks.labels) {
    label.matches = query !== "" && (label.name.toLowerCase().includes(query) || !!pattern?.test(label.name));
  }
  ui.matched.textContent = query && `${percent(root.matchedWeight(), root.weight)} matched`;
  chart.draw();
}

function describe(node) {
  const { name, kind, inlined, module, source } = node.label;
  const notes = [kind === "kernel" || kind === "jit" ? KINDS[kind] : "", inlined ? "inlined" : ""];
  const count = (title, measure) =>
    `${title}: ${percent(measure("weight"), root.weight)} (${amount(measure("samples"), measure("period"))})`;
  const lines = [
    ["name", name],
    ["place", kind === "unfinished" && "The outer callers of these stacks are unknown."],
    ["place", [module, ...notes].filter(Boolean).join(", ")],
    ["place", source],
    ["count", count("Total", (measure) => node[measure])],
    ["count", !node.inverted && count("Self", (measure) => node.own(measure))],
  ];
  return lines.filter(([, text]) => text).map(([className, text]) => element("div", className, text));
}

// Outline a box, and show its tooltip by the pointer or else by the box.
function select(box, pointer) {
  if (box && box.node !== selected?.node) ui.tooltip.replaceChildren(...describe(box.node));
  selected = box;
  ui.outline.hidden = ui.tooltip.hidden = !box;
  ui.canvas.style.cursor = box ? "pointer" : "";
  if (!box) return;
  Object.assign(ui.outline.style, {
    left: `${box.x}px`,
    top: `${chart.top(box.node.depth)}px`,
    width: `${box.width}px`,
    height: `${LEVEL_HEIGHT - 1}px`,
  });
  if (!pointer) ui.outline.scrollIntoView({ block: "nearest" });
  const { left, top } = ui.outline.getBoundingClientRect();
  const { offsetWidth, offsetHeight } = ui.tooltip;
  const below = top + LEVEL_HEIGHT + 8;
  const x = Math.min((pointer?.clientX ?? left) + 12, innerWidth - offsetWidth - 8);
  ui.tooltip.style.left = `${Math.max(x, 0)}px`;
  ui.tooltip.style.top = `${below + offsetHeight < innerHeight ? below : Math.max(top - offsetHeight - 8, 0)}px`;
}

function neighbour(box, key) {
  const { depth, parent, inverted } = box.node;
  const level = chart.levels[depth];
  if (key === "ArrowLeft") return level[level.indexOf(box) - 1];
  if (key === "ArrowRight") return level[level.indexOf(box) + 1];
  if ((key === "ArrowUp") === inverted) return chart.levels[depth - 1]?.find(({ node }) => node === parent);
  const children = chart.levels[depth + 1]?.filter(({ node }) => node.parent === box.node);
  return children?.sort((a, b) => b.width - a.width)[0];
}

function onKey(event) {
  const { key, target } = event;
  const focusBox = () => chart.levels[chart.focus.depth]?.[0];
  if (event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    // The browser's own search cannot see into the canvas.
    if (key !== "f") return;
    ui.search.select();
  } else if (target === ui.search) {
    if (key !== "Escape" && key !== "Enter") return;
    if (key === "Escape") ui.search.value = "";
    search();
    ui.scroller.focus();
  } else if (target === ui.thread || (key === "Enter" && target instanceof HTMLButtonElement)) {
    return;
  } else if (key === "/") {
    ui.search.select();
  } else if (key === "i") {
    ui.invert.click();
  } else if (key === "Escape") {
    zoom(root);
  } else if (key === "Enter" && selected) {
    zoom(selected.node);
    select(focusBox());
  } else if (key.startsWith("Arrow")) {
    ui.scroller.focus();
    select(selected ? (neighbour(selected, key) ?? selected) : focusBox());
  } else {
    return;
  }
  event.preventDefault();
}

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
darkScheme.onchange = () => setTheme(darkScheme.matches);
ui.theme.onclick = () => setTheme(!document.documentElement.classList.contains("dark"));
ui.invert.onclick = () => {
  ui.invert.setAttribute("aria-pressed", !root.inverted);
  rebuild();
};
ui.reset.onclick = () => zoom(root);
ui.thread.onchange = rebuild;
ui.search.oninput = search;
ui.scroller.onscroll = () => chart.draw();
ui.canvas.onmousemove = (event) => select(chart.boxAt(event.clientX, event.clientY), event);
ui.canvas.onmouseleave = () => select(null);
ui.canvas.onclick = (event) => {
  const box = chart.boxAt(event.clientX, event.clientY);
  if (box) zoom(box.node);
};
document.onkeydown = onKey;

setTheme(darkScheme.matches);
listThreads();
rebuild();
new ResizeObserver(() => zoom(chart.focus)).observe(ui.scroller);
