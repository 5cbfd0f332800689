package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// sheet holds the rounds of a scenario: a row for each figure, and a column for each contender.
type sheet struct {
	title   string
	rows    []string
	columns []system
	values  map[[2]string][]float64
}

func (s *sheet) add(row string, column system, value float64) {
	if !slices.Contains(s.rows, row) {
		s.rows = append(s.rows, row)
	}
	key := [2]string{row, column.name}
	s.values[key] = append(s.values[key], value)
}

// print writes a Markdown table of medians, each with the range of its rounds.
func (s *sheet) print(out io.Writer) {
	if len(s.rows) == 0 {
		return
	}
	fmt.Fprintf(out, "\n| %s | %s |\n|---|%s\n", s.title, strings.ReplaceAll(names(s.columns), ",", " | "), strings.Repeat("--:|", len(s.columns)))
	for _, row := range s.rows {
		fmt.Fprintf(out, "| %s |", row)
		for _, column := range s.columns {
			if values := s.values[[2]string{row, column.name}]; len(values) > 0 {
				fmt.Fprintf(out, " %.3f (%.3f to %.3f)", middle(values), slices.Min(values), slices.Max(values))
			}
			fmt.Fprint(out, " |")
		}
		fmt.Fprintln(out)
	}
}
