// Shorter forms of a function's name, for a box that has no room for the whole.

// Returns them from the longest to the shortest. None is empty.
function shorterNames(name) {
  const forms = name.startsWith("py::") ? shorterPythonNames(name) : shorterScopedNames(name);
  const offset = /\+0x[\da-f]+$/.exec(name)?.[0]; // All of a stripped file's names begin alike.
  return [name, ...forms, offset].filter(Boolean);
}

// `py::gen.<locals>.<genexpr>:/app/main.py` without its file, and then without what it is nested in.
function shorterPythonNames(name) {
  const qualified = name.split(":")[2];
  return [`py::${qualified}`, qualified, qualified.split(".").at(-1)];
}

// A C++ or Rust name without its type arguments, parameters and return type; then without its scopes.
function shorterScopedNames(name) {
  if (!/::|^[\w ]+<.*>\(/.test(name) || /operator\s*[<>(-]/.test(name)) return [];
  const plain = name.replaceAll("(anonymous namespace)::", "").replaceAll("->", "");
  // Rust's `<Vec<T> as Drop>::drop` goes by its type.
  const implementer = /^<(?:&|mut |dyn )*([\w:]+)/.exec(plain)?.[1] ?? "";
  const scopes = withoutBrackets(plain)
    .replace(/( const| &+| \[.*\])+$/, "")
    .replace(/^.* (?<!operator )/, "")
    .split("::")
    .filter(Boolean);
  if (!scopes.length) return [];
  // `{closure#0}` says nothing without the function that it is in.
  const named = Math.max(scopes.findLastIndex((scope) => !scope.startsWith("{")), 0);
  return [[implementer, ...scopes].filter(Boolean).join("::"), scopes.slice(named).join("::")];
}

// Drops what stands in <> or (), unless it is a name of its own, as in `Object.<anonymous>`.
// Returns "" if the brackets do not pair up.
function withoutBrackets(name) {
  let depth = 0;
  let isKept = false;
  let bare = "";
  for (const letter of name) {
    if ("<(".includes(letter) && depth++ === 0) isKept = bare.endsWith(".");
    if (depth === 0 || isKept) bare += letter;
    if (">)".includes(letter) && --depth < 0) return "";
  }
  return depth === 0 ? bare : "";
}
