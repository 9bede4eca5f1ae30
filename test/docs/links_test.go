package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

var (
	link        = regexp.MustCompile(`(?:\]\(|(?:src|srcset)=")([^)"\s]+)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	namedPage   = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
)

func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

// follow fails unless a file exists and has the anchor, if any. Anchors are made from headings as GitHub makes them.
func follow(t *testing.T, file, anchor string) error {
	if _, err := os.Stat(filepath.Join(testkit.Root(), file)); err != nil || anchor == "" {
		return err
	}
	for _, match := range heading.FindAllStringSubmatch(prose(t, file), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return nil
		}
	}
	return fmt.Errorf("%s has no heading for #%s", file, anchor)
}

func TestLinksLeadSomewhere(t *testing.T) {
	linked := map[string]bool{}
	for _, page := range manual(t) {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
				linked[target] = true
			}
			if err := follow(t, target, anchor); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			}
		}
	}
	for _, page := range pages(t, "docs/*.md", "docs/guides/*.md") {
		if !linked[page] {
			t.Errorf("no page links to %s", page)
		}
	}
}

func TestPagesThatTheCodeNamesExist(t *testing.T) {
	found := 0
	visit := func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "node_modules"}, entry.Name()) {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() {
			return nil
		}
		for _, named := range namedPage.FindAllString(read(t, name), -1) {
			found++
			file, anchor, _ := strings.Cut(named, "#")
			if err := follow(t, file, anchor); err != nil {
				t.Errorf("%s names %s: %v", name, named, err)
			}
		}
		return nil
	}
	lab.Must(t, "reading the checkout", fs.WalkDir(os.DirFS(testkit.Root()), ".", visit))
	if found == 0 {
		t.Error("no file names a page")
	}
}

// TestPagesThatTheCodeNamesExist follows the links.
func TestEveryAlertLinksToItsRemedy(t *testing.T) {
	rules := strings.Split(read(t, "conf/chart/alerts.yaml"), "- alert: ")[1:]
	if len(rules) == 0 {
		t.Fatal("the chart has no alert")
	}
	for _, rule := range rules {
		name, _, _ := strings.Cut(rule, "\n")
		remedy := regexp.MustCompile(`runbook_url: https://\S+/docs/alerts.md#` + strings.ToLower(name) + "\n")
		if !remedy.MatchString(rule) {
			t.Errorf("%s does not link to its section of docs/alerts.md", name)
		}
	}
}
