//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

// pages are those that the reader follows.
var pages = []string{"docs/guides/install.md", "docs/guides/upgrade.md", "docs/install.md"}

// reader is an administrator who follows the pages word for word, in a checkout, with podwayctl on the PATH.
type reader struct {
	text, folder string
	// values are the recipes that were taken so far.
	values []string
	// clients are pods that run through all the steps.
	clients []peer
}

func newReader(s *scene) *reader {
	r := &reader{folder: s.t.TempDir()}
	for _, name := range pages {
		page, err := os.ReadFile(kubelab.Repo(name))
		lab.Must(s.t, "reading the docs", err)
		r.text += string(page) + "\n##"
	}
	for name, target := range map[string]string{
		"conf": kubelab.Repo("conf"), "scripts": kubelab.Repo("scripts"), "podwayctl": podwayctl(),
	} {
		lab.Must(s.t, "linking "+name, os.Symlink(target, filepath.Join(r.folder, name)))
	}
	return r
}

// blocks returns the code blocks of a language between a heading and the next.
func (r *reader) blocks(s *scene, heading, language string) (blocks []string) {
	s.t.Helper()
	_, section, _ := strings.Cut(r.text, "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		s.t.Fatalf("%s have no %s block under %q", pages, language, heading)
	}
	return blocks
}

// try runs a script, and returns all that it printed.
func (r *reader) try(s *scene, script string) (string, error) {
	var out strings.Builder
	cmd := s.Command("timeout", "5m", "bash", "-ec", "set -o pipefail\n"+script)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.folder, &out, &out
	cmd.Env = append(cmd.Env, "PATH="+r.folder+":"+os.Getenv("PATH"))
	err := s.Control.Do(cmd.Run)
	return out.String(), err
}

// run is try for a script that must succeed.
func (r *reader) run(s *scene, script string) string {
	s.t.Helper()
	out, err := r.try(s, script)
	if err != nil {
		s.t.Fatalf("%s\n%s%v", script, out, err)
	}
	return out
}

// follow runs the commands under a heading.
func (r *reader) follow(s *scene, heading string) string {
	s.t.Helper()
	out := r.run(s, strings.Join(r.blocks(s, heading, "sh"), ""))
	s.t.Logf("%s:\n%s", heading, out)
	return out
}

// unwrapped has single spaces in the place of line breaks and of the gaps in tables.
func unwrapped(text string) string { return strings.Join(strings.Fields(text), " ") }

// set puts a recipe into the values file, in the place of an earlier one for the same value.
func (r *reader) set(s *scene, recipe string) {
	key, _, _ := strings.Cut(recipe, "\n")
	r.values = slices.DeleteFunc(r.values, func(earlier string) bool { return strings.HasPrefix(earlier, key) })
	r.values = append(r.values, recipe)
	err := os.WriteFile(filepath.Join(r.folder, "podway-values.yaml"), []byte(strings.Join(r.values, "")), 0o600)
	lab.Must(s.t, "writing the values", err)
}
