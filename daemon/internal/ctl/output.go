package ctl

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// format is the value of --output.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("it must be text or json")
	}
	*f = format(text)
	return nil
}

func outputFlag(cmd *cobra.Command) *format {
	f := new(format("text"))
	cmd.Flags().VarP(f, "output", "o", "text or json")
	_ = cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return f
}

// show prints an answer in the chosen format.
func show[T any](cmd *cobra.Command, f *format, answer T, text func(*page, T)) error {
	if *f == "json" {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(answer)
	}
	p := &page{colour: isTerminal(cmd.OutOrStdout()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	text(p, answer)
	p.flush()
	_, err := io.WriteString(cmd.OutOrStdout(), p.text.String())
	return err
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// tone is an ANSI colour.
type tone string

const (
	plain   tone = ""
	good    tone = "32"
	warning tone = "33"
	bad     tone = "31"
)

type cell struct {
	tone tone
	text string
}

// page is text for people. All that goes into it is escaped, since names and
// messages come from the cluster's users.
type page struct {
	colour bool
	text   strings.Builder
	table  [][]cell
}

// escape spells out what would move the cursor or hide text.
func escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

func (p *page) paint(t tone, text string) string {
	if !p.colour || t == plain {
		return text
	}
	return "\x1b[" + string(t) + "m" + text + "\x1b[0m"
}

// line ends a table, and adds a line.
func (p *page) line(t tone, format string, args ...any) {
	p.flush()
	p.text.WriteString(p.paint(t, escape(fmt.Sprintf(format, args...))) + "\n")
}

func (p *page) gap() { p.line(plain, "") }

// unbreakable is a word, or a command in quotes that a person may want to copy.
var unbreakable = regexp.MustCompile(`(?:"(?:[^"\\]|\\.)*"|\S)+`)

// item adds a heading, and indented paragraphs below it.
func (p *page) item(t tone, heading string, paragraphs ...string) {
	const width = 100
	p.gap()
	p.line(t, "%s", heading)
	for _, paragraph := range paragraphs {
		line := " "
		for _, word := range unbreakable.FindAllString(escape(paragraph), -1) {
			if len(line) > 1 && len(line)+len(word) >= width {
				p.line(plain, "%s", line)
				line = " "
			}
			line += " " + word
		}
		p.line(plain, "%s", line)
	}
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

func (p *page) flush() {
	widths := map[int]int{}
	for _, row := range p.table {
		for i, c := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	for _, row := range p.table {
		for i, c := range row {
			p.text.WriteString(p.paint(c.tone, c.text))
			if i < len(row)-1 {
				p.text.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text)+2))
			}
		}
		p.text.WriteByte('\n')
	}
	p.table = nil
}

func join[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.String()
	}
	return strings.Join(texts, ", ")
}

// count is a number and a noun that takes an s.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
