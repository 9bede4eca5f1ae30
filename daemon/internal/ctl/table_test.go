package ctl

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func table(wide bool, optional []string, rows ...[]string) string {
	p := &page{wide: wide, optional: optional}
	for _, row := range rows {
		p.row(row...)
	}
	p.flush()
	return p.text.String()
}

func TestATableGivesUpTheLeastToFit(t *testing.T) {
	headings, optional := []string{"POD", "LINK", "WHY"}, []string{"LINK"}
	if got := table(false, optional, headings, []string{"a", "pwv1", "short"}); !strings.Contains(got, "pwv1") {
		t.Errorf("a table that fits has lost a column:\n%s", got)
	}
	name, prose := strings.Repeat("n", 80), strings.Repeat("word ", 30)+"end"
	got := table(false, optional, headings, []string{name, "pwv1", prose})
	if strings.Contains(got, "pwv1") || !strings.Contains(got, name) || strings.Count(got, "word") != 30 {
		t.Errorf("want no LINK, the whole name and every word:\n%s", got)
	}
	got = table(false, nil, headings, []string{"head" + name + "tail", name, "x"})
	if !strings.Contains(got, "headn") || !strings.Contains(got, "n…n") || !strings.Contains(got, "ntail") {
		t.Errorf("want both ends of a shortened name:\n%s", got)
	}
	got = table(true, optional, headings, []string{name, "pwv1", prose})
	if !strings.HasSuffix(got, name+"  pwv1  "+prose+"\n") {
		t.Errorf("a wide table has changed a row:\n%s", got)
	}
}

func TestEveryTableFits(t *testing.T) {
	text := rapid.StringMatching(`([a-zé/]{1,130} ){0,5}`)
	rapid.Check(t, func(t *rapid.T) {
		rows := rapid.SliceOfN(rapid.SliceOfN(text, 1, 14), 1, 4).Draw(t, "rows")
		for line := range strings.Lines(table(false, nil, rows...)) {
			if width := utf8.RuneCountInString(line) - 1; width > tableWidth {
				t.Fatalf("a line has %d columns: %s", width, line)
			}
		}
	})
}
