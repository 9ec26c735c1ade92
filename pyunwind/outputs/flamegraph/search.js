// Finding the frames that a query matches.

const PATIENCE_MS = 3000;

// `[unknown]`, `f(int)` and `operator*` are meant as text, and `^gc_` as a regular expression.
function looksLikeExpression(query, names) {
  const text = query.toLowerCase();
  return /[\^$*+?|\\]/.test(query) && !names.some((name) => name.toLowerCase().includes(text));
}

// Tests expressions in a worker, as nothing else can stop one that backtracks for minutes.
class Matcher {
  constructor(names) {
    this.names = names;
    this.worker = null;
    this.abandon = null;
  }

  // Resolves to `{ matches }` with a flag per name, to `{ problem }`, or to null if another search began.
  async find(query, asExpression) {
    this.abandon?.(null);
    if (!asExpression) {
      const text = query.toLowerCase();
      return { matches: this.names.map((name) => name.toLowerCase().includes(text)) };
    }
    try {
      new RegExp(query);
    } catch (error) {
      return { problem: `Invalid expression: ${error.message.split(": ").at(-1)}` };
    }
    // `.*` at either end changes no answer, but multiplies the time by the length of the name.
    return this.test(query.replace(/^(\.\*\??)+/, "").replace(/(?<!\\)(\.\*\??)+$/, ""));
  }

  test(expression) {
    this.worker ??= this.startWorker();
    return new Promise((resolve) => {
      const finish = (result) => {
        clearTimeout(timer);
        this.abandon = null;
        resolve(result);
      };
      this.abandon = (result) => {
        this.worker.terminate();
        this.worker = null;
        finish(result);
      };
      const timer = setTimeout(this.abandon, PATIENCE_MS, { problem: "This expression takes too long" });
      this.worker.onmessage = ({ data }) => finish({ matches: data });
      this.worker.postMessage(expression);
    });
  }

  startWorker() {
    const serve = () => {
      onmessage = ({ data: names }) => {
        onmessage = ({ data: expression }) => {
          const pattern = new RegExp(expression, "i");
          postMessage(names.map((name) => pattern.test(name)));
        };
      };
    };
    this.program ??= URL.createObjectURL(new Blob([`(${serve})()`], { type: "text/javascript" }));
    const worker = new Worker(this.program);
    worker.postMessage(this.names);
    return worker;
  }
}

// Where the matching labels are in one tree.
class Matches {
  constructor(root, isMatch) {
    this.root = root;
    this.isMatch = isMatch;
    const { stacks, inverted } = root.tree;
    // By row, the depth of its deepest node that matches, or 0.
    this.deepest = new Uint32Array(stacks.rows.length);
    for (const row of stacks.rows) {
      let depth = stacks.length(row);
      while (depth > 0 && !isMatch[stacks.step(row, depth - 1, inverted)]) depth--;
      this.deepest[row] = depth;
    }
  }

  // The weight of the rows that have a match at `depth` or beyond. Each counts once, however many it has.
  weightOf(rows, depth = 1) {
    return this.root.tree.stacks.weightOf(rows.filter((row) => this.deepest[row] >= depth));
  }

  // The matching nodes that no other one leads to, heaviest first.
  get outermost() {
    if (this.knownOutermost) return this.knownOutermost;
    const found = [];
    for (const waiting = [this.root]; waiting.length; ) {
      for (const child of waiting.pop().children) {
        if (this.isMatch[child.step]) found.push(child);
        else if (child.rows.some((row) => this.deepest[row] > child.depth)) waiting.push(child);
      }
    }
    return (this.knownOutermost = found.sort((a, b) => b.weight - a.weight));
  }
}
