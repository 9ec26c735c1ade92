// Uses a flame graph page as a person would, and notes what it shows. Loaded before the page's own script.

const errors = [];
addEventListener("error", (event) => errors.push(event.message));

// What is on the canvas: each text, where it stands and the colour of its box.
let drawn = [];
let boxColour;
const canvasMethods = CanvasRenderingContext2D.prototype;
for (const [method, note] of Object.entries({
  scale: () => (drawn = []),
  fill: (context) => (boxColour = context.fillStyle),
  fillText: (context, text, x, y) => drawn.push({ text, x, y, colour: boxColour }),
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

function mouse(type, name) {
  const { left, top } = byId("canvas").getBoundingClientRect();
  byId("canvas").dispatchEvent(new MouseEvent(type, { clientX: left + box(name).x, clientY: top + box(name).y }));
}

function press(...keys) {
  for (const key of keys) document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
}

function enter(id, value) {
  byId(id).value = value;
  for (const type of ["input", "change"]) byId(id).dispatchEvent(new Event(type));
}

function observe(steps) {
  addEventListener("load", () => {
    const seen = {};
    try {
      steps(seen);
    } catch (error) {
      errors.push(error.stack);
    }
    document.body.dataset.seen = encodeURIComponent(JSON.stringify({ ...seen, errors }));
  });
}
