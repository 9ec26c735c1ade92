// With inlining off, each function is called only by the one whose name is its own without the last part.
function top_loop_leaf(n) { let s = 0; for (let i = 0; i < n; i++) s += Math.sqrt(i); return s; }
function top_loop() { return top_loop_leaf(20000) + 1; }

function top_tiny_leaf(a, b) { return (a + b) | 0; }
function top_tiny() { let s = 0; for (let i = 0; i < 5000; i++) s = top_tiny_leaf(s, i); return s; }

// It gets more arguments than it declares, and so leaves by another epilogue.
function top_extra_leaf(a) { return a + 1; }
function top_extra() { let s = 0; for (let i = 0; i < 5000; i++) s = top_extra_leaf(i, s, 3); return s; }

const numbers = Array.from({ length: 500 }, (_, i) => (i * 7919) % 503);
function top_map_leaf(x) { return x * 2; }
function top_map() { return numbers.map(top_map_leaf).length; }

const text = "lorem ipsum dolor 12345 sit amet foo@example ".repeat(20);
function top_regex_leaf(s) { return s.replace(/(\w+)@(\w+)/g, "$2").length; }
function top_regex() { let s = 0; for (let i = 0; i < 5; i++) s += top_regex_leaf(text); return s; }

function* top_generator_leaf(n) { for (let i = 0; i < n; i++) yield i; }
function top_generator() { let s = 0; for (const i of top_generator_leaf(1000)) s += i; return s; }

function top() {
  for (const shape of [top_loop, top_tiny, top_extra, top_map, top_regex, top_generator])
    for (const start = process.cpuUsage().user; process.cpuUsage().user - start < 100000; )
      for (let i = 0; i < 8; i++) shape();
}
top();
