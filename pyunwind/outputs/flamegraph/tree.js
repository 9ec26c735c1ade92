// The profile as a call tree. A node's children are worked out only once it is wide enough to be seen.

function unpack([size, base64]) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: Float64Array }[size](bytes.buffer);
}

// Row i is the path `steps[bounds[i]] ... steps[bounds[i + 1] - 1]`, as indices into `labels`:
// the comm, the reason if the stack is unfinished or joined, then the frames from the root.
class Stacks {
  constructor(data) {
    const [inlined, joined, module] = [data.inlined, data.joined, data.module].map(unpack);
    this.labels = data.names.map((name, i) => ({
      name,
      kind: joined[i] ? "joined" : inlined[i] && data.kinds[i] === "user" ? "inlined" : data.kinds[i],
      inlined: Boolean(inlined[i]),
      module: data.modules[module[i]],
      source: data.sources[i],
    }));
    this.thread = unpack(data.thread);
    this.stop = unpack(data.stop);
    this.isBefore = unpack(data.isBefore); // In a comparison, whether the row is of the base.
    this.samples = unpack(data.samples);
    this.periods = unpack(data.periods);
    this.weights = data.byPeriod ? this.periods : this.samples;
    this.rows = [...this.thread.keys()];
    this.readPaths(data);
  }

  // Each row repeats `shared` frames of the row before it, and then has `own` new ones.
  readPaths(data) {
    const { stop } = this;
    const [shared, own, frames] = [data.shared, data.own, data.frames].map(unpack);
    const addLabel = (name, kind) => this.labels.push({ name, kind }) - 1;
    const commNames = new Set(data.threads.map(([comm]) => comm));
    const comms = new Map([...commNames].map((comm) => [comm, addLabel(comm, "thread")]));
    const used = new Set(stop);
    const reasons = data.stops.map(({ frame, unfinished }, i) =>
      frame && used.has(i) ? addLabel(frame, unfinished ? "unfinished" : "joined") : null,
    );
    this.bounds = new Uint32Array(stop.length + 1);
    for (let row = 0; row < stop.length; row++) {
      this.bounds[row + 1] = this.bounds[row] + (reasons[stop[row]] ? 2 : 1) + shared[row] + own[row];
    }
    const steps = (this.steps = new Uint32Array(this.bounds[stop.length]));
    for (let row = 0, at = 0, previous = 0, read = 0; row < stop.length; row++) {
      steps[at++] = comms.get(data.threads[this.thread[row]][0]);
      if (reasons[stop[row]]) steps[at++] = reasons[stop[row]];
      steps.copyWithin(at, previous, previous + shared[row]);
      previous = at;
      at += shared[row];
      for (let left = own[row]; left > 0; left--) steps[at++] = frames[read++];
    }
  }

  length(row) {
    return this.bounds[row + 1] - this.bounds[row];
  }

  // The step that follows the first `depth` of a row, which is read from its leaf if `inverted`.
  step(row, depth, inverted) {
    if (depth >= this.length(row)) return undefined;
    return this.steps[inverted ? this.bounds[row + 1] - 1 - depth : this.bounds[row] + depth];
  }

  weightOf(rows) {
    return rows.reduce((sum, row) => sum + this.weights[row], 0);
  }
}

// `tree` is what all nodes share: `{ stacks, inverted, showsBefore }`.
class TreeNode {
  static root(tree, name, rows) {
    const root = new TreeNode(tree, { name, kind: "thread" }, null, null);
    for (const row of rows) root.add(row);
    return root;
  }

  constructor(tree, label, step, parent) {
    this.tree = tree;
    this.label = label;
    this.step = step;
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.rows = [];
    this.hiddenRows = []; // In a comparison, those of the profile that is not drawn.
    this.weight = this.hiddenWeight = 0;
    this.knownChildren = null;
  }

  add(row) {
    const { stacks, showsBefore } = this.tree;
    if (Boolean(stacks.isBefore[row]) === showsBefore) {
      this.rows.push(row);
      this.weight += stacks.weights[row];
    } else {
      this.hiddenRows.push(row);
      this.hiddenWeight += stacks.weights[row];
    }
  }

  // By name, so that two graphs can be compared; inverted, the heaviest leaf comes first.
  get children() {
    if (this.knownChildren) return this.knownChildren;
    const { stacks, inverted } = this.tree;
    const found = new Map();
    for (const row of this.rows.concat(this.hiddenRows)) {
      const step = stacks.step(row, this.depth, inverted);
      if (step === undefined) continue;
      if (!found.has(step)) found.set(step, new TreeNode(this.tree, stacks.labels[step], step, this));
      found.get(step).add(row);
    }
    const drawn = [...found.values()].filter((child) => child.weight > 0);
    this.knownChildren = drawn.sort((a, b) => (inverted && b.weight - a.weight) || a.step - b.step);
    return this.knownChildren;
  }

  // The rows that end here.
  get ownRows() {
    return this.rows.filter((row) => this.tree.stacks.length(row) === this.depth);
  }

  get path() {
    const steps = [];
    for (let node = this; node.parent; node = node.parent) steps.push(node.step);
    return steps.reverse();
  }

  // The node at the end of a path, or as far along it as this tree goes.
  descend(path) {
    let node = this;
    for (const step of path) {
      const child = node.children.find((each) => each.step === step);
      if (!child) break;
      node = child;
    }
    return node;
  }
}
