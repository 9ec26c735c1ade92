// Draws a tree. The canvas is only as large as the window, and is redrawn as the levels scroll past it.

const LEVEL_HEIGHT = 19;
const NARROWEST_BOX = 0.4;
const NARROWEST_TEXT = 26;
const TEXT_MARGIN = 4;

function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

// Shades of a kind's colour, the plain one in the middle.
function shades(kind) {
  const [hue, saturation, lightness] = themeValue(kind).split(" ").map(Number);
  return [-3, -2, -1, 0, 1, 2, 3].map((n) => `hsl(${hue + 2 * n} ${saturation}% ${lightness + n}%)`);
}

function nameHash(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) >>> 0;
  return hash;
}

class Chart {
  constructor(scroller, extent, canvas) {
    Object.assign(this, { scroller, extent, canvas, context: canvas.getContext("2d") });
  }

  // Lay out `focus` across the whole width, with its ancestors. `levels[depth]` has the boxes in order.
  show(focus) {
    this.focus = focus;
    this.width = this.scroller.clientWidth;
    this.levels = [];
    for (let node = focus; node?.weight; node = node.parent) {
      this.levels[node.depth] = [{ node, x: 0, width: this.width }];
    }
    const scale = this.width / focus.weight;
    for (let level = this.levels[focus.depth]; level?.length; ) {
      const next = [];
      for (let { node: parent, x } of level) {
        for (const node of parent.children) {
          const width = node.weight * scale;
          if (width >= NARROWEST_BOX) next.push({ node, x, width });
          x += width;
        }
      }
      if (next.length) this.levels.push(next);
      level = next;
    }
    this.height = Math.max(this.levels.length * LEVEL_HEIGHT, this.scroller.clientHeight);
    this.extent.style.height = `${this.height}px`;
    this.canvas.style.width = `${this.width}px`;
    this.canvas.style.height = `${this.scroller.clientHeight}px`;
    // Keep a few of the ancestors in view, to zoom out by.
    const top = this.top(Math.max(focus.depth - 4, 0));
    this.scroller.scrollTop = focus.inverted ? top : top + LEVEL_HEIGHT - this.scroller.clientHeight;
    this.draw();
  }

  // Flames rise from the bottom; the inverted tree hangs from the top.
  top(depth) {
    return this.focus.inverted ? depth * LEVEL_HEIGHT : this.height - (depth + 1) * LEVEL_HEIGHT;
  }

  boxAt(clientX, clientY) {
    const corner = this.extent.getBoundingClientRect();
    const [x, y] = [clientX - corner.left, clientY - corner.top];
    const depth = Math.floor((this.focus.inverted ? y : this.height - y) / LEVEL_HEIGHT);
    return this.levels[depth]?.find((box) => box.x <= x && x < box.x + box.width);
  }

  draw() {
    const { canvas, context, scroller } = this;
    const { scrollTop, clientHeight } = scroller;
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(clientHeight * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    const ink = themeValue("text");
    const palette = {};
    this.levels.forEach((level, depth) => {
      const y = this.top(depth) - scrollTop;
      if (y <= -LEVEL_HEIGHT || y >= clientHeight) return;
      context.globalAlpha = depth < this.focus.depth ? 0.55 : 1;
      for (const { node, x, width } of level) {
        const kind = node.label.matches ? "match" : node.label.kind;
        const colours = (palette[kind] ??= shades(kind));
        context.fillStyle = colours[(node.label.hash ??= nameHash(node.label.name)) % colours.length];
        context.beginPath();
        context.roundRect(x, y, width - Math.min(1, width / 4), LEVEL_HEIGHT - 1, width > 6 ? 2 : 0);
        context.fill();
        if (width < NARROWEST_TEXT) continue;
        context.fillStyle = ink;
        const text = this.fitted(node.label, width - 2 * TEXT_MARGIN);
        context.fillText(text, x + TEXT_MARGIN, y + LEVEL_HEIGHT / 2);
      }
    });
    if (!this.levels.length) {
      context.fillStyle = ink;
      context.textAlign = "center";
      context.fillText("No samples", this.width / 2, clientHeight / 2);
    }
  }

  fitted(label, room) {
    const measure = (text) => this.context.measureText(text).width;
    label.textWidth ??= measure(label.name);
    if (label.textWidth <= room) return label.name;
    label.shorter ??= shorterNames(label.name).map((text) => [text, measure(text)]);
    const [name, width] = label.shorter.find(([, needed]) => needed <= room) ?? label.shorter.at(-1);
    if (width <= room) return name;
    let length = Math.floor((name.length * room) / width);
    while (length > 1 && measure(`${name.slice(0, length)}…`) > room) length--;
    return `${name.slice(0, length)}…`;
  }
}

// A C++ or Rust name without its template arguments, parameters and return type; then without its scopes.
function shorterNames(name) {
  if (!/::|^[\w ]+<.*>\(/.test(name) || /operator\s*[<>(-]/.test(name)) return [name];
  let depth = 0;
  let bare = "";
  for (const letter of name) {
    if ("<(".includes(letter)) depth++;
    else if (">)".includes(letter)) depth--;
    else if (depth === 0) bare += letter;
  }
  bare = bare.replace(/( const| &+| \[.*\])+$/, "").replace(/^(.* (?<!operator ))?(::)?/, "");
  return bare && depth === 0 ? [bare, bare.split("::").at(-1)] : [name];
}
