// The profile as a call tree. A node's children are worked out only once it is wide enough to be seen.

function unpack([size, base64]) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: Float64Array }[size](bytes.buffer);
}

// Row i is the path `steps[bounds[i]] ... steps[bounds[i + 1] - 1]`, as indices into `labels`:
// the comm, the reason if the stack is unfinished, then the frames from the root.
class Stacks {
  constructor(data) {
    const inlined = unpack(data.inlined);
    const module = unpack(data.module);
    this.labels = data.names.map((name, i) => ({
      name,
      kind: inlined[i] && data.kinds[i] === "user" ? "inlined" : data.kinds[i],
      inlined: Boolean(inlined[i]),
      module: data.modules[module[i]],
      source: data.sources[i],
    }));
    this.thread = unpack(data.thread);
    this.samples = unpack(data.samples);
    this.periods = unpack(data.periods);
    this.weights = this.periods.some(Boolean) ? this.periods : this.samples;
    this.readPaths(data);
  }

  // Each row repeats `shared` frames of the row before it, and then has `own` new ones.
  readPaths(data) {
    const [stop, shared, own, frames] = [data.stop, data.shared, data.own, data.frames].map(unpack);
    const addLabel = (name, kind) => this.labels.push({ name, kind }) - 1;
    const commNames = new Set(data.threads.map(([comm]) => comm));
    const comms = new Map([...commNames].map((comm) => [comm, addLabel(comm, "thread")]));
    const reasons = data.reasons.map((reason) => reason && addLabel(reason, "unfinished"));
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

  // The root of the tree over the threads that `wanted` accepts by index.
  root(wanted, inverted) {
    const root = new TreeNode(this, { name: "all", kind: "thread" }, null, inverted);
    this.thread.forEach((thread, row) => wanted(thread) && root.add(row));
    return root;
  }
}

class TreeNode {
  constructor(stacks, label, parent, inverted) {
    this.stacks = stacks;
    this.label = label;
    this.parent = parent;
    this.inverted = inverted;
    this.depth = parent ? parent.depth + 1 : 0;
    this.rows = [];
    this.samples = this.period = this.weight = 0;
    this.knownChildren = null;
  }

  add(row) {
    this.rows.push(row);
    this.samples += this.stacks.samples[row];
    this.period += this.stacks.periods[row];
    this.weight += this.stacks.weights[row];
  }

  // By name, so that two graphs can be compared; inverted, the heaviest leaf comes first.
  get children() {
    if (this.knownChildren) return this.knownChildren;
    const { steps, bounds, labels } = this.stacks;
    const found = new Map();
    for (const row of this.rows) {
      if (bounds[row] + this.depth >= bounds[row + 1]) continue;
      const step = steps[this.inverted ? bounds[row + 1] - 1 - this.depth : bounds[row] + this.depth];
      let child = found.get(step);
      if (!child) found.set(step, (child = new TreeNode(this.stacks, labels[step], this, this.inverted)));
      child.add(row);
    }
    this.knownChildren = [...found.keys()].sort((a, b) => a - b).map((step) => found.get(step));
    if (this.inverted) this.knownChildren.sort((a, b) => b.weight - a.weight);
    return this.knownChildren;
  }

  // The sum of "samples", "period" or "weight" over the stacks that end here.
  own(measure) {
    return this.children.reduce((left, child) => left - child[measure], this[measure]);
  }

  // The weight of the stacks with a matching label. Each counts once, however many it has.
  matchedWeight() {
    const { steps, bounds, labels, weights } = this.stacks;
    const matches = Uint8Array.from(labels, (label) => label.matches);
    let weight = 0;
    for (const row of this.rows) {
      let at = bounds[row];
      while (at < bounds[row + 1] && !matches[steps[at]]) at++;
      if (at < bounds[row + 1]) weight += weights[row];
    }
    return weight;
  }
}
