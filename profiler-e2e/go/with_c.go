package main

// void c_compute(void);
// void c_call_back(void);
// void c_sleep(void);
import "C"

import "fmt"

func init() { works["cgo"] = withC }

//go:noinline
func intoC() { C.c_compute() }

//go:noinline
func throughC() { C.c_call_back() }

//go:noinline
func asleepInC() { C.c_sleep() }

// It makes the goroutine's stack grow, and so move, while C's frames are on the thread's.
//
//go:noinline
func deep(levels int) byte {
	var room [4096]byte
	room[levels] = 1
	if levels == 0 {
		return 0
	}
	return deep(levels-1) + room[sink%4096]
}

//export calledBack
func calledBack() {
	deep(64)
	for i := 0; i < 100; i++ {
		onePart()
	}
}

func withC(nanoseconds int64) {
	// The first stack through the C library makes the agent load its rules.
	C.c_sleep()
	burn("through", nanoseconds, throughC)
	burn("into", nanoseconds, intoC)
	asleepInC()
	fmt.Println("done", 0)
}
