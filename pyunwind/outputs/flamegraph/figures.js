// What the page says of a frame, and of the profile as a whole.

const LONGEST_TOOLTIP_NAME = 400;

const KINDS = {
  user: "User",
  inlined: "Inlined",
  kernel: "Kernel",
  jit: "JIT",
  joined: "Joined",
  unfinished: "Unfinished stack",
};
const NOTES = {
  unfinished: "The outer callers of these stacks are unknown.",
  joined: "Joined: outer callers are inferred from other samples of the thread.",
};

const percent = (weight, whole) => `${((100 * weight) / (whole || 1)).toFixed(2)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Shares are of `rows`: all that the chosen threads have, whatever the zoom.
class Figures {
  constructor(profile, stacks, rows, showsBefore) {
    Object.assign(this, { profile, stacks, showsBefore });
    this.rows = rows.filter((row) => Boolean(stacks.isBefore[row]) === showsBefore);
    this.whole = stacks.weightOf(this.rows);
    this.hiddenWhole = stacks.weightOf(rows.filter((row) => Boolean(stacks.isBefore[row]) !== showsBefore));
  }

  amount(rows) {
    const { samples, periods } = this.stacks;
    const sum = (column) => rows.reduce((total, row) => total + column[row], 0);
    const [text, period] = [counted(sum(samples), "sample"), sum(periods)];
    const { unit, weight } = this.profile;
    if (!period) return text;
    if (unit !== "nanoseconds") {
      return `${text}, ${weight ? `${period.toLocaleString("en")} in ${weight}` : counted(period, "event")}`;
    }
    const time = period < 1e9 ? `${(period / 1e6).toFixed(1)} ms` : `${(period / 1e9).toFixed(2)} s`;
    return `${text}, ${time}${weight ? " off the CPU" : ""}`;
  }

  summary() {
    const { event, keptByFilters } = this.profile;
    const kept = keptByFilters[Number(this.showsBefore)];
    const filtered = kept < 1 ? ` (the ${percent(kept, 1)} that filters kept)` : "";
    return [event, this.amount(this.rows)].filter(Boolean).join(": ") + filtered;
  }

  // Returns "" if every stack is whole.
  unfinished() {
    const weights = this.profile.stops.map(() => 0);
    for (const row of this.rows) weights[this.stacks.stop[row]] += this.stacks.weights[row];
    const reasons = this.profile.stops
      .map((stop, i) => ({ ...stop, weight: weights[i] }))
      .filter(({ unfinished, weight }) => unfinished && weight)
      .sort((a, b) => b.weight - a.weight);
    const all = percent(reasons.reduce((sum, { weight }) => sum + weight, 0), this.whole);
    const each = reasons.map(({ frame, weight }) => `${frame.slice(1, -1)} ${percent(weight, this.whole)}`);
    return reasons.length ? `${all} of the stacks are unfinished: ${each.join(", ")}` : "";
  }

  // A node's shares of the two profiles that are compared.
  beforeAndAfter(node) {
    const shares = [node.hiddenWeight / (this.hiddenWhole || 1), node.weight / (this.whole || 1)];
    return this.showsBefore ? shares.reverse() : shares;
  }

  change(node) {
    const [before, after] = this.beforeAndAfter(node);
    return (after - before) / Math.max(before, after);
  }

  share(title, rows) {
    return `${title}: ${percent(this.stacks.weightOf(rows), this.whole)} (${this.amount(rows)})`;
  }

  // Returns the tooltip's lines, each as a class and a text.
  describe({ node, run }) {
    if (run) {
      const rows = run.flatMap((each) => each.rows);
      return [
        ["name", `${counted(run.length, "frame")} too narrow to draw`],
        ["count", this.share("Together", rows)],
      ];
    }
    const { name, kind, inlined, module, source } = node.label;
    const cut = name.length - LONGEST_TOOLTIP_NAME;
    const notes = [kind === "kernel" ? KINDS[kind] : "", inlined ? "inlined" : ""];
    const lines = [
      ["name", cut > 0 ? `${name.slice(0, LONGEST_TOOLTIP_NAME)}…` : name],
      ["place", cut > 0 && `${counted(cut, "more character")}: the whole name is below the graph`],
      ["place", NOTES[kind]],
      ["place", [module, ...notes].filter(Boolean).join(", ")],
      ["place", source],
      ...this.counts(node).map((text) => ["count", text]),
    ];
    return lines.filter(([, text]) => text);
  }

  counts(node) {
    const { inverted } = node.tree;
    // An inverted node holds the stacks that end in one leaf, so its weight is that leaf's own.
    const title = !inverted || !node.depth ? "Total" : node.depth === 1 ? "Self" : "Self of the leaf, called this way";
    const lines = [this.share(title, node.rows), !inverted && this.share("Self", node.ownRows)];
    if (!this.profile.compares) return lines;
    const [before, after] = this.beforeAndAfter(node);
    const change = `${after < before ? "−" : "+"}${percent(Math.abs(after - before), 1)}`;
    return [...lines, `Before ${percent(before, 1)}, after ${percent(after, 1)}: ${change}`];
  }
}
