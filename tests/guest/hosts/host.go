// Go turns its own faults into panics, and wants every handler on its own signal stacks.
package main

// void lose_registered_memory(void);
import "C"

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

var nowhere *int

func fault() (caught int) {
	defer func() {
		if recover() != nil {
			caught = 1
		}
	}()
	return *nowhere
}

func main() {
	caught, signals := 0, make(chan os.Signal, 1)
	for round := 0; round < 5; round++ {
		C.lose_registered_memory()
		caught += fault()
		signal.Notify(signals, syscall.SIGTERM)
		syscall.Kill(os.Getpid(), syscall.SIGTERM)
		<-signals
		caught++
	}
	fmt.Println("caught", caught)
}
