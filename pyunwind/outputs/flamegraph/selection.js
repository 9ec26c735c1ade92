// The selected box: its outline, its tooltip and its whole name. Text enters the page only as text nodes.

function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

class SelectedBox {
  // `describe` gives the lines of a box's tooltip.
  constructor(ui, chart, describe) {
    Object.assign(this, { ui, chart, describe, box: null, pointer: null });
  }

  // With a `pointer`, the selection is whatever lies under that, also after scrolling.
  set(box, pointer = null) {
    const { ui, chart } = this;
    if (box && box !== this.box) {
      ui.tooltip.replaceChildren(...this.describe(box).map(([kind, text]) => element("div", kind, text)));
    }
    Object.assign(this, { box, pointer });
    const { name } = (box?.node ?? chart.focus).label;
    if (ui.name.textContent !== name) ui.name.textContent = name;
    ui.outline.hidden = ui.tooltip.hidden = !box;
    ui.canvas.style.cursor = box ? "pointer" : "";
    if (!box) return;
    Object.assign(ui.outline.style, {
      left: `${box.x}px`,
      top: `${chart.top(box.depth)}px`,
      width: `${box.width}px`,
      height: `${LEVEL_HEIGHT - 1}px`,
    });
    this.placeTooltip();
  }

  hover(pointer) {
    this.set(this.chart.boxAt(pointer), pointer);
  }

  reveal(box) {
    this.set(box);
    if (!box) return;
    this.ui.outline.scrollIntoView({ block: "nearest" });
    this.placeTooltip();
  }

  // Call this when the boxes have moved, or been laid out anew.
  refresh() {
    if (this.pointer) this.hover(this.pointer);
    else this.set(this.chart.boxOf(this.box?.node));
  }

  // It stands by the pointer or else by the box, and is hidden while the box is scrolled away.
  placeTooltip() {
    const { outline, tooltip, scroller } = this.ui;
    const [{ left, top, bottom }, frame] = [outline, scroller].map((each) => each.getBoundingClientRect());
    tooltip.hidden = bottom < frame.top || top > frame.bottom;
    const { offsetWidth, offsetHeight } = tooltip;
    const x = Math.min((this.pointer?.clientX ?? left) + 12, innerWidth - offsetWidth - 8);
    const fitsBelow = bottom + 8 + offsetHeight < frame.bottom;
    tooltip.style.left = `${Math.max(x, 0)}px`;
    tooltip.style.top = `${fitsBelow ? bottom + 8 : Math.max(top - offsetHeight - 8, 0)}px`;
  }

  move(arrowKey) {
    this.reveal(this.box ? (this.neighbour(arrowKey) ?? this.box) : this.chart.boxOf(this.chart.focus));
  }

  neighbour(arrowKey) {
    const { chart, box } = this;
    const level = chart.levels[box.depth];
    if (arrowKey === "ArrowLeft") return level[level.indexOf(box) - 1];
    if (arrowKey === "ArrowRight") return level[level.indexOf(box) + 1];
    if ((arrowKey === "ArrowUp") === chart.inverted) return chart.boxOf(box.parent);
    const children = chart.levels[box.depth + 1]?.filter(({ parent }) => parent === box.node);
    return children?.sort((a, b) => b.width - a.width)[0];
  }

  // `navigator.clipboard` is withheld from a notebook's frame, and from a page served without TLS.
  copyName() {
    getSelection().selectAllChildren(this.ui.name);
    document.execCommand("copy");
  }
}
