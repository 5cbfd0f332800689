package main

import (
	"fmt"
	"strings"
)

// bars are the systems of the chart. The first is the full width.
var bars = []struct{ system, legend, colour string }{
	{"kafka", "Apache Kafka, syncing nothing", "#9aa0a6"},
	{"ottla-fsync", "Ottla, syncing every record", "#0b6e99"},
	{"ottla-replicated", "Ottla, syncing nothing", "#6cc0e5"},
}

// chart draws the CPU for a record, for each workload that Kafka's default has run as fast as it can.
func (rs results) chart() []byte {
	const width, left, full, row = 720, 100, 440, 18
	var body strings.Builder
	label := func(x, y int, text string) { fmt.Fprintf(&body, `<text x="%d" y="%d">%s</text>`+"\n", x, y+12, text) }
	box := func(x, y, length int, colour string) {
		fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", x, y, length, row-3, colour)
	}
	label(12, 10, `<tspan font-weight="bold">CPU of the cluster for each record.</tspan> Shorter is better.`)
	for i, bar := range bars {
		box(12+i*230, 36, row-3, bar.colour)
		label(32+i*230, 36, bar.legend)
	}
	y := 70
	for _, workload := range workloads {
		theirs, found := rs.summary(workload, bars[0].system)
		if !found || workload.perSecond > 0 {
			continue
		}
		label(12, y+row, workload.name)
		for i, bar := range bars {
			if r, found := rs.summary(workload, bar.system); found {
				length, text := int(full*min(r.cpu/theirs.cpu, 1.1)), fmt.Sprintf("%.1f µs", r.cpu)
				if i > 0 {
					text += fmt.Sprintf(", %.0f%%", 100*r.cpu/theirs.cpu)
				}
				box(left, y, length, bar.colour)
				label(left+length+6, y, text)
				y += row
			}
		}
		y += row
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, y, &body)
}
