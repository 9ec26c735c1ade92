// Draws a tree. The canvas is only as large as the window, and is redrawn as the levels scroll past it.

const LEVEL_HEIGHT = 19;
const NARROWEST_BOX = 1;
const NARROWEST_MATCH = 2;
const NARROWEST_TEXT = 26;
const TEXT_MARGIN = 4;
const ANCESTORS_IN_VIEW = 4;

function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function nameHash(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) >>> 0;
  return hash;
}

// The colours of the current theme.
class Palette {
  constructor() {
    this.ink = themeValue("text");
    this.known = {};
  }

  hsl(kind) {
    return (this.known[kind] ??= themeValue(kind).split(" ").map(Number));
  }

  // `shade` is from -3 to 3.
  colour(kind, shade = 0) {
    const [hue, saturation, lightness] = this.hsl(kind);
    return `hsl(${hue + 2 * shade} ${saturation}% ${lightness + shade}%)`;
  }

  ofLabel(label) {
    return this.colour(label.kind, ((label.hash ??= nameHash(label.name)) % 7) - 3);
  }

  // `change` is from -1, for what is gone, to 1, for what is new.
  ofChange(change) {
    const [hue, saturation, lightness] = this.hsl(change > 0 ? "grown" : "shrunk");
    const [, , plain] = this.hsl("unchanged");
    const amount = Math.abs(change);
    return `hsl(${hue} ${saturation * Math.sqrt(amount)}% ${plain + (lightness - plain) * amount}%)`;
  }
}

// A box is `{ x, width, depth, parent }` with either a `node`, or a `run`: neighbours that are too narrow
// to be drawn each by itself, and are the children of `parent` from index `first` on.
class Chart {
  constructor(scroller, extent, canvas) {
    Object.assign(this, { scroller, extent, canvas, context: canvas.getContext("2d") });
    this.matches = null;
    this.changeOf = null; // In a comparison, gives a node's change for `Palette.ofChange`.
  }

  // Lay out `focus`, or a `part` of its children, across the whole width. `levels[depth]` has the boxes.
  show(focus, part) {
    const run = part.length === 2 ? focus.children.slice(...part) : [];
    Object.assign(this, { focus, part: run.length ? part : [], inverted: focus.tree.inverted });
    this.shown = run.length ? run : [focus];
    this.weight = this.shown.reduce((sum, node) => sum + node.weight, 0);
    this.layOut();
    // Keep a few of the ancestors in view, to zoom out by.
    this.scrollPast(Math.max(focus.depth - ANCESTORS_IN_VIEW, 0) * LEVEL_HEIGHT);
  }

  resize() {
    const { scrolledPast } = this;
    this.layOut();
    this.scrollPast(scrolledPast);
  }

  layOut() {
    this.width = this.scroller.clientWidth;
    this.visibleHeight = this.scroller.clientHeight;
    this.levels = [];
    for (let node = this.focus; node?.weight; node = node.parent) {
      this.levels[node.depth] = [{ node, x: 0, width: this.width, depth: node.depth, parent: node.parent }];
    }
    for (let level = this.levels[this.focus.depth]; level?.length; ) {
      level = level.flatMap((box) => (box.node ? this.childBoxes(box) : []));
      if (level.length) this.levels.push(level);
    }
    this.height = Math.max(this.levels.length * LEVEL_HEIGHT, this.visibleHeight);
    this.extent.style.height = `${this.height}px`;
    this.canvas.style.width = `${this.width}px`;
    this.canvas.style.height = `${this.visibleHeight}px`;
  }

  childBoxes({ node: parent, x }) {
    const boxes = [];
    const [from = 0, to = Infinity] = parent === this.focus ? this.part : [];
    const depth = parent.depth + 1;
    parent.children.slice(from, to).forEach((node, i) => {
      const width = (node.weight * this.width) / this.weight;
      const last = boxes.at(-1);
      if (width >= NARROWEST_BOX) {
        boxes.push({ node, x, width, depth, parent });
      } else if (last?.run && last.width < this.width / 4) {
        // A run is ended at some width, so that zooming in on it always gains something.
        last.run.push(node);
        last.width += width;
      } else {
        boxes.push({ run: [node], first: from + i, x, width, depth, parent });
      }
      x += width;
    });
    return boxes;
  }

  // Scroll `pixels` away from the root's end.
  scrollPast(pixels) {
    this.scroller.scrollTop = this.inverted ? pixels : this.height - this.visibleHeight - pixels;
    this.draw();
  }

  // Flames rise from the bottom; the inverted tree hangs from the top.
  top(depth) {
    return this.inverted ? depth * LEVEL_HEIGHT : this.height - (depth + 1) * LEVEL_HEIGHT;
  }

  boxAt({ clientX, clientY }) {
    const corner = this.extent.getBoundingClientRect();
    const [x, y] = [clientX - corner.left, clientY - corner.top];
    const depth = Math.floor((this.inverted ? y : this.height - y) / LEVEL_HEIGHT);
    return this.levels[depth]?.find((box) => box.x <= x && x < box.x + box.width);
  }

  boxOf(node) {
    return this.levels[node?.depth]?.find((box) => box.node === node);
  }

  draw() {
    const { canvas, context, visibleHeight } = this;
    const { scrollTop, clientHeight } = this.scroller;
    // A window that has just grown scrolls before `resize` is called, and that is not the reader's doing.
    if (clientHeight === visibleHeight) {
      this.scrolledPast = this.inverted ? scrollTop : this.height - visibleHeight - scrollTop;
    }
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(visibleHeight * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    this.palette = new Palette();
    this.levels.forEach((level, depth) => {
      const y = this.top(depth) - scrollTop;
      if (y <= -LEVEL_HEIGHT || y >= visibleHeight) return;
      context.globalAlpha = depth < this.focus.depth ? 0.55 : 1;
      for (const box of level) this.drawBox(box, y);
      if (this.matches) for (const box of level) this.markNarrowMatches(box, y);
    });
    if (!this.levels.length) {
      context.fillStyle = this.palette.ink;
      context.textAlign = "center";
      context.fillText("No samples", this.width / 2, visibleHeight / 2);
    }
  }

  drawBox({ node, run, x, width }, y) {
    const { context, palette } = this;
    if (run) context.fillStyle = palette.colour("narrow");
    else if (this.matches?.isMatch[node.step]) context.fillStyle = palette.colour("match");
    else context.fillStyle = this.changeOf ? palette.ofChange(this.changeOf(node)) : palette.ofLabel(node.label);
    context.beginPath();
    context.roundRect(x, y, width - Math.min(1, width / 4), LEVEL_HEIGHT - 1, width > 6 ? 2 : 0);
    context.fill();
    if (width < NARROWEST_TEXT) return;
    context.fillStyle = palette.ink;
    const label = run ? { name: `${run.length.toLocaleString("en")} narrow frames` } : node.label;
    // A comparison's colours tell of change, so a joined frame is marked in its text.
    const mark = this.changeOf && label.kind === "joined" && label.module ? "≈ " : "";
    const text = this.fitted(label, width - 2 * TEXT_MARGIN - context.measureText(mark).width);
    context.fillText(mark + text, x + TEXT_MARGIN, y + LEVEL_HEIGHT / 2);
  }

  // Matches that are not drawn still show, as a part of the run that they are in or above.
  markNarrowMatches({ run, x, depth }, y) {
    const weight = run?.reduce((sum, node) => sum + this.matches.weightOf(node.rows, depth), 0);
    if (!weight) return;
    const width = Math.max((weight * this.width) / this.weight, NARROWEST_MATCH);
    this.context.fillStyle = this.palette.colour("match", -3);
    this.context.fillRect(Math.min(x, this.width - width), y, width, LEVEL_HEIGHT - 1);
  }

  fitted(label, room) {
    const measure = (text) => this.context.measureText(text).width;
    label.forms ??= shorterNames(label.name).map((text) => [text, measure(text)]);
    const [name, width] = label.forms.find(([, needed]) => needed <= room) ?? label.forms.at(-1);
    if (width <= room) return name;
    let length = Math.floor((name.length * room) / width);
    while (length > 1 && measure(`${name.slice(0, length)}…`) > room) length--;
    return `${name.slice(0, length)}…`;
  }
}
