int in_library(int (*callback)(int), int n) { return callback(n) + n; }
