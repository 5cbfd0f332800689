package main

import (
	"fmt"
	"log"
	"strings"
)

// progress is a bar before each line of the log, so that it reads the same on a terminal and in a file.
type progress struct{ done, steps int }

func newProgress(steps int) *progress {
	p := &progress{steps: max(steps, 1)}
	p.show()
	return p
}

func (p *progress) advance() {
	p.done++
	p.show()
}

func (p *progress) show() {
	const width = 20
	log.SetPrefix(fmt.Sprintf("[%-*s] %3d%% ", width, strings.Repeat("=", width*p.done/p.steps), 100*p.done/p.steps))
}
