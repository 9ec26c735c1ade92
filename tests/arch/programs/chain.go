// Spends its time in main.main > main.outer > main.middle > main.leaf.
package main

import "time"

//go:noinline
func leaf(n int) (total int) {
	for i := 0; i < n; i++ {
		total = total*31 + i
	}
	return
}

//go:noinline
func middle(n int) int {
	var local [40]int
	local[n%40] = leaf(n)
	return local[3]
}

//go:noinline
func outer(n int) int { return middle(n) + 1 }

func main() {
	for start := time.Now(); time.Since(start) < 400*time.Millisecond; {
		for i := 0; i < 10000; i++ {
			outer(i % 8)
		}
	}
}
