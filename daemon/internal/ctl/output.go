package ctl

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// format is the value of --output.
type format string

var formats = []string{"text", "json", "wide"}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if !slices.Contains(formats, text) {
		return errors.New("it must be text, wide or json")
	}
	*f = format(text)
	return nil
}

func outputFlag(cmd *cobra.Command) *format {
	f := new(format("text"))
	cmd.Flags().VarP(f, "output", "o", "text, json, or wide for tables that may pass 120 columns")
	_ = cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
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
	p.wide = *f == "wide"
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

// page is text for people. All that goes into it is escaped, since names and
// messages come from the cluster's users.
type page struct {
	colour bool
	text   strings.Builder
	table  [][]cell
	// wide lets tables be as wide as they need. optional has the headings that the present table can do without.
	wide     bool
	optional []string
}

// escape spells out what would move the cursor or hide text.
func escape(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }) {
		return text
	}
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

func jsonLines[T any](out io.Writer, objects []T) error {
	buffered := bufio.NewWriterSize(out, 64<<10)
	encoder := json.NewEncoder(buffered)
	for i := range objects {
		if err := encoder.Encode(&objects[i]); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

func texts[T fmt.Stringer](values []T) (all []string) {
	for _, value := range values {
		all = append(all, value.String())
	}
	return all
}

func join[T fmt.Stringer](values []T) string { return strings.Join(texts(values), ", ") }

// count is a number and a noun that takes an s.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// showAndJudge prints an answer, and fails if the answer holds a problem.
func showAndJudge[T any](cmd *cobra.Command, f *format, answer T, text func(*page, T), problem bool) error {
	return cmp.Or(show(cmd, f, answer, text), failIf(problem))
}
