// Notes what a flame graph page shows. Loaded before the page's own script.

const errors = [];
addEventListener("error", (event) => errors.push(event.message));
addEventListener("unhandledrejection", (event) => errors.push(`${event.reason}`));
let copied;
addEventListener("copy", () => (copied = `${getSelection()}`));

// What is on the canvas: each text, where it stands and the colour of its box; and each bare rectangle.
let drawn = [];
let marks = [];
let boxColour;
const canvasMethods = CanvasRenderingContext2D.prototype;
for (const [method, note] of Object.entries({
  scale: () => ([drawn, marks] = [[], []]),
  fill: (context) => (boxColour = context.fillStyle),
  fillText: (context, text, x, y) => drawn.push({ text, x, y, colour: boxColour }),
  fillRect: (context, x, y, width) => marks.push({ x, y, width }),
})) {
  const original = canvasMethods[method];
  canvasMethods[method] = function (...args) {
    note(this, ...args);
    return original.apply(this, args);
  };
}

const byId = (id) => document.getElementById(id);
const texts = () => drawn.map(({ text }) => text);
const box = (name) => drawn.find(({ text }) => text === name);
const tooltip = () => (byId("tooltip").hidden ? [] : [...byId("tooltip").children].map((line) => line.textContent));

function placeOf(name) {
  const { left, top } = byId("canvas").getBoundingClientRect();
  return [left + box(name).x, top + box(name).y];
}

// Waits until a search has ended, and the page has seen any scrolling and resizing.
async function settled() {
  do {
    await new Promise(requestAnimationFrame);
  } while (byId("matched").getAttribute("aria-busy") === "true");
  await new Promise(requestAnimationFrame);
}

async function enter(id, value) {
  byId(id).value = value;
  for (const type of ["input", "change"]) byId(id).dispatchEvent(new Event(type));
  await settled();
}

async function back() {
  history.back();
  await new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
}
