package main

import (
	"strings"
	"unicode/utf8"
)

// columns has the widths of a table's columns. They only grow, so that lines which come later still line up.
// A cell over maxNameWidth only pushes its own line along.
type columns []int

func (c *columns) fit(cells ...string) {
	for i, text := range cells {
		if i == len(*c) {
			*c = append(*c, 0)
		}
		(*c)[i] = max((*c)[i], min(utf8.RuneCountInString(text), maxNameWidth))
	}
}

// pad returns each cell but the last at its column's width, ready to be painted and joined.
func (c columns) pad(cells ...string) []string {
	padded := make([]string, len(cells))
	for i, text := range cells {
		if padded[i] = text; i < len(cells)-1 {
			padded[i] += strings.Repeat(" ", max(c[i]-utf8.RuneCountInString(text), 0))
		}
	}
	return padded
}

func joinCells(cells []string) string { return strings.Join(cells, "  ") }
