package objectfile

import (
	"bytes"
	"io"
)

// The YAML library holds a document as a tree of ten times its size, and kubectl
// prints a whole cluster as one. So a long list is parsed in parts.

// partSize is the length from which the next entry of a list starts a new part.
const partSize = 1 << 20

var newline = []byte("\n")

// part is some entries of a list.
type part struct {
	linesBefore int
	text        io.Reader
}

// cutLongLists returns the text with empty lines in place of all but the first
// part of each outermost list, and those parts by the line at which the list starts.
func cutLongLists(text []byte) (rest io.Reader, cut map[int][]part) {
	cut = map[int][]part{}
	var kept []io.Reader
	keptUntil := 0
	for offset, line := 0, 1; offset < len(text); {
		if !startsEntry(firstLine(text[offset:])) {
			offset += len(firstLine(text[offset:]))
			line++
			continue
		}
		listLine := line
		for i, entries := range splitList(text[offset:]) {
			lines := bytes.Count(entries, newline)
			if i > 0 {
				cut[listLine] = append(cut[listLine], part{line - 1, bytes.NewReader(entries)})
				kept = append(kept, bytes.NewReader(text[keptUntil:offset]),
					bytes.NewReader(bytes.Repeat(newline, lines)))
				keptUntil = offset + len(entries)
			}
			offset += len(entries)
			line += lines
		}
	}
	return io.MultiReader(append(kept, bytes.NewReader(text[keptUntil:]))...), cut
}

// splitList returns the parts of the list with which the text starts.
func splitList(text []byte) (parts [][]byte) {
	column := indentation(text)
	start, end := 0, 0
	for line := range bytes.Lines(text) {
		content := bytes.TrimSpace(line)
		if len(content) > 0 && content[0] != '#' && indentation(line) <= column {
			if indentation(line) < column || !startsEntry(line) {
				break
			}
			if end-start >= partSize {
				parts = append(parts, text[start:end])
				start = end
			}
		}
		end += len(line)
	}
	return append(parts, text[start:end])
}

func firstLine(text []byte) []byte {
	if i := bytes.IndexByte(text, '\n'); i >= 0 {
		return text[:i+1]
	}
	return text
}

func indentation(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " ")) }

func startsEntry(line []byte) bool {
	content := bytes.TrimRight(line[indentation(line):], "\r\n")
	return string(content) == "-" || bytes.HasPrefix(content, []byte("- "))
}

// limiter fails once more than left bytes are read. Line ends are not counted,
// as they stand in for the parts that were cut.
type limiter struct {
	text io.Reader
	left int
}

func (l *limiter) Read(b []byte) (int, error) {
	n, err := l.text.Read(b)
	l.left -= n - bytes.Count(b[:n], newline)
	if l.left < 0 {
		return 0, errTooLong
	}
	return n, err
}
