// Builds, serialises, parses and sorts records for so many seconds.
const zlib = require("zlib");

function tree(depth, seed) {
  const children = depth ? [1, 2, 3].map((n) => tree(depth - 1, seed * 3 + n)) : [];
  return { name: `node ${seed % 997}`, weight: seed % 89, children };
}

function* leaves(node) {
  if (!node.children.length) yield node;
  for (const child of node.children) yield* leaves(child);
}

for (const end = Date.now() + 1000 * process.argv[2]; Date.now() < end; ) {
  const text = JSON.stringify(tree(7, 1)).replace(/node (\d+)/g, (_, n) => `leaf ${n * 2}`);
  const totals = new Map();
  for (const leaf of leaves(JSON.parse(text))) totals.set(leaf.name, (totals.get(leaf.name) ?? 0) + leaf.weight);
  zlib.gzipSync([...totals].sort((a, b) => a[1] - b[1] || a[0].localeCompare(b[0])).join());
}
