package ctl

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

// The sizes of a table, in characters.
const (
	tableWidth = 120
	columnGap  = 2
	// narrowestProse is how far a column is narrowed by wrapping before any word is shortened.
	narrowestProse = 24
)

type cell struct {
	tone tone
	text string
}

// row adds a row to the table, whose columns are aligned when it ends.
func (p *page) row(texts ...string) { p.cells(plainCells(texts...)...) }

func plainCells(texts ...string) (cells []cell) {
	for _, text := range texts {
		cells = append(cells, cell{plain, text})
	}
	return cells
}

func (p *page) cells(cells ...cell) {
	for i := range cells {
		cells[i].text = cmp.Or(escape(cells[i].text), "-")
	}
	p.table = append(p.table, cells)
}

// flush ends the table. Without -o wide, a table that is too wide first loses its optional
// columns, then has its cells wrapped, and last has its longest words shortened.
func (p *page) flush() {
	widths, longestWords := measure(p.table)
	for _, heading := range p.optional {
		if !p.wide && excess(widths) > 0 {
			p.dropColumn(heading)
			widths, longestWords = measure(p.table)
		}
	}
	if !p.wide {
		narrow(widths, longestWords)
	}
	for _, row := range p.table {
		p.writeRow(row, widths)
	}
	p.table, p.optional = nil, nil
}

func (p *page) dropColumn(heading string) {
	if column := slices.Index(p.table[0], cell{plain, heading}); column >= 0 {
		for i, row := range p.table {
			p.table[i] = slices.Delete(row, column, column+1)
		}
	}
}

func measure(table [][]cell) (widths, longestWords []int) {
	for _, row := range table {
		for i, c := range row {
			if i == len(widths) {
				widths, longestWords = append(widths, 0), append(longestWords, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
			for word := range strings.FieldsSeq(c.text) {
				longestWords[i] = max(longestWords[i], utf8.RuneCountInString(word))
			}
		}
	}
	return widths, longestWords
}

// excess is how much wider than tableWidth the columns are.
func excess(widths []int) int {
	total := -columnGap
	for _, width := range widths {
		total += width + columnGap
	}
	return total - tableWidth
}

func narrow(widths, longestWords []int) {
	for i, width := range slices.Backward(widths) {
		widths[i] = min(width, max(width-excess(widths), longestWords[i], narrowestProse))
	}
	for excess(widths) > 0 && slices.Max(widths) > 1 {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
}

func (p *page) writeRow(row []cell, widths []int) {
	var lines []string
	var used []int // the width of each line, without its colours
	start := 0
	for i, c := range row {
		for n, text := range wrap(c.text, widths[i]) {
			if n == len(lines) {
				lines, used = append(lines, ""), append(used, 0)
			}
			lines[n] += strings.Repeat(" ", start-used[n]) + p.paint(c.tone, text)
			used[n] = start + utf8.RuneCountInString(text)
		}
		start += widths[i] + columnGap
	}
	p.text.WriteString(strings.Join(lines, "\n") + "\n")
}

// wrap breaks a text at spaces into lines of at most a width.
func wrap(text string, width int) (lines []string) {
	if utf8.RuneCountInString(text) <= width {
		return []string{text}
	}
	for word := range strings.FieldsSeq(text) {
		last := len(lines) - 1
		if last >= 0 && utf8.RuneCountInString(lines[last]+" "+word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, shorten(word, width))
		}
	}
	return lines
}

// shorten cuts out a word's middle, since pods' names differ at both ends.
func shorten(word string, width int) string {
	letters := []rune(word)
	if len(letters) <= width {
		return word
	}
	head := width / 2
	return string(letters[:head]) + "…" + string(letters[len(letters)-(width-head-1):])
}
