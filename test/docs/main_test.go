// Package docs tests that the manual's links lead somewhere, and that its commands and values work.
package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Tool("helm"), testkit.Tool("kubectl"), testkit.Etcd, testkit.KubeAPIServer)
}

// read returns a file, by its path from the top of the checkout.
func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testkit.Root(), name))
	lab.Must(t, "reading "+name, err)
	return string(text)
}

// pages returns the paths of the files that match the patterns.
func pages(t *testing.T, patterns ...string) (names []string) {
	t.Helper()
	for _, pattern := range patterns {
		matches, err := fs.Glob(os.DirFS(testkit.Root()), pattern)
		if len(matches) == 0 {
			t.Fatalf("no file matches %s: %v", pattern, err)
		}
		names = append(names, matches...)
	}
	return names
}

func manual(t *testing.T) []string { return pages(t, "*.md", "docs/*.md", "docs/guides/*.md") }

var codeBlock = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")

// blocks returns a text's code blocks of one language.
func blocks(text, language string) (found []string) {
	for _, match := range codeBlock.FindAllStringSubmatch(text, -1) {
		if match[1] == language {
			found = append(found, match[2])
		}
	}
	return found
}

// firstBlock returns the first code block of a language after a heading.
func firstBlock(t *testing.T, page, heading, language string) string {
	t.Helper()
	_, section, _ := strings.Cut(read(t, page), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	found := blocks(section, language)
	if len(found) == 0 {
		t.Fatalf("%s has no %s block under %q", page, language, heading)
	}
	return found[0]
}
