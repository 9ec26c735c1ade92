// Large allocations are made on the scheduler's stack.
package main

import "time"

var sink []byte

//go:noinline
func allocate() { sink = make([]byte, 1<<16) }

func main() {
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
		allocate()
	}
}
