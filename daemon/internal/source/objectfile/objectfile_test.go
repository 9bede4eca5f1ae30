package objectfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// names reads objects, and refuses the one named "bad".
func names(text string) (all []string, err error) {
	err = Each([]byte(text), func(o Object) error {
		var object struct{ Name string }
		if err := json.Unmarshal(o.JSON, &object); err != nil {
			return err
		}
		if object.Name == "bad" {
			return errors.New("it is bad")
		}
		all = append(all, o.ImpliedKind+object.Name)
		return nil
	})
	return all, err
}

const longEntries = 300

// longList returns entries of 5 lines each, which make three parts.
func longList(indent string) string {
	var text strings.Builder
	for i := range longEntries {
		entry := fmt.Sprintf("- name: n%d\n  note: |\n    - %s\n\n", i, strings.Repeat("x", 8000))
		text.WriteString(indent + strings.ReplaceAll(entry, "\n", "\n"+indent) + "# a comment\n")
	}
	return text.String()
}

func TestLongListGivesEveryEntryOnceAndInOrder(t *testing.T) {
	var want []string
	for i := range longEntries {
		want = append(want, fmt.Sprint("Noden", i))
	}
	want = append(want, "last")
	for _, indent := range []string{"", "  "} {
		text := "items:\n" + longList(indent) + "kind: NodeList\n---\nname: last\n"
		for _, text := range []string{text, strings.ReplaceAll(text, "\n", "\r\n")} {
			got, err := names(text)
			if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("with the indentation %q it gives %v, %v", indent, got, err)
			}
		}
	}
}

func TestErrorGivesTheLineInTheFile(t *testing.T) {
	long := "kind: List\nitems:\n" + longList("")
	for _, test := range []struct{ text, want string }{
		{"name: a\n---\n\nname: bad\n", "line 4: it is bad"},
		{"%YAML 1.1\n---\nname: a\n---\nname: b\nkey: x: y\n", "line 6: mapping values"},
		{"name: a\n---\nname: b\nname: c\n", `line 4: mapping key "name" already`},
		{"kind: List\nitems:\n- name: a\n- name: bad\n", "line 4: it is bad"},
		{"kind: List\nitems: 7\n", "line 2: items must be a list"},
		{"\n{\"kind\": \"List\", \"items\": [\n{\"name\": \"a\"},\n{\"name\": \"bad\"}]}", "line 4: it is bad"},
		{"{}\n{}\n{\"name\": \"bad\"}", "line 3: it is bad"},
		{"{}\n{}\n{\"name\": ", "line 3: unexpected EOF"},
		{"{}\n{}\n]", "line 3: invalid character"},
		{long + "- name: bad\n", "line 1503: it is bad"},
		{long + "- name: x: y\n", "line 1503: mapping values"},
		{long + "---\nname: bad\n", "line 1504: it is bad"},
	} {
		if _, err := names(test.text); err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%.60q gives %v, want %s", test.text, err, test.want)
		}
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	nest := func(depth int, text string) string {
		return strings.Repeat("[", depth) + text + strings.Repeat("]", depth)
	}
	for _, test := range []struct{ text, want string }{
		{nest(1000, "{}"), "nested more than 4 deep"},
		{nest(5, "{name: a}"), "nested more than 4 deep"},
		{"&a [*a]", "line 1"},
		{"&a {kind: List, items: [*a]}", "line 1"},
		{"key: " + nest(1000, "a"), "max depth of 100"},
		{strings.Repeat("a line of some log\n", 200_000), "more than 2 MiB"},
		{strings.Repeat("level: info\n", 3000), "already"},
		{"name: a\nimages:\n" + longList(""), "line 3: a list inside an object"},
	} {
		if _, err := names(test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.60q gives %v, want %s", test.text, err, test.want)
		}
	}
}
