// Spends its time in top > outer > middle > leaf. Run it with inlining off.
function leaf(n) {
  let total = 0;
  for (let i = 0; i < n; i++) total = (total * 31 + i) | 0;
  return total;
}
function middle(n) { return leaf(n) + [n, 2, 3].indexOf(3); }
function outer(n) { return middle(n) + 1; }
function top() {
  for (const start = Date.now(); Date.now() - start < 500; ) for (let i = 0; i < 10000; i++) outer(i % 64);
}
top();
