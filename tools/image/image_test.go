package main

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

var architectures = []string{"amd64", "arm64"}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// buildArchive builds an image whose one file holds the name of its architecture.
func buildArchive(t *testing.T, mode os.FileMode, modified time.Time) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "image.tar")
	args := []string{"build", "-name", "podway:1", "-entrypoint", "/program", "-o", archive}
	for _, arch := range architectures {
		file := filepath.Join(t.TempDir(), "program")
		check(t, os.WriteFile(file, []byte(arch), mode))
		check(t, os.Chtimes(file, modified, modified))
		args = append(args, arch+"="+filepath.Dir(file))
	}
	check(t, run(args))
	return archive
}

func TestPushedImageServesEachArchitecture(t *testing.T) {
	target := startRegistry(t)
	check(t, run([]string{"push", buildArchive(t, 0o755, time.Now()), target}))

	tag, err := name.NewTag(target)
	check(t, err)
	for _, arch := range architectures {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		check(t, err)
		check(t, validate.Image(image))
		config, err := image.ConfigFile()
		check(t, err)
		if config.Architecture != arch || !slices.Equal(config.Config.Entrypoint, []string{"/program"}) {
			t.Errorf("%s: the config is %+v", arch, config)
		}
		files := tar.NewReader(mutate.Extract(image))
		header, err := files.Next()
		check(t, err)
		content, err := io.ReadAll(files)
		check(t, err)
		if header.Name != "program" || header.Mode != 0o755 || string(content) != arch {
			t.Errorf("%s: got file %s with mode %o and content %q", arch, header.Name, header.Mode, content)
		}
	}
}

func TestArchiveIgnoresClockAndUmask(t *testing.T) {
	first, err := os.ReadFile(buildArchive(t, 0o755, time.Now()))
	check(t, err)
	second, err := os.ReadFile(buildArchive(t, 0o700, time.Unix(1e9, 0)))
	check(t, err)
	if !bytes.Equal(first, second) {
		t.Error("two builds of the same files differ")
	}
}

func TestBadInputIsNamed(t *testing.T) {
	dir := t.TempDir()
	out := filepath.Join(dir, "out.tar")
	for want, args := range map[string][]string{
		"REGISTRY/REPOSITORY:TAG": {"push", out, "podway:1"},
		`"Upper Case"`:            {"build", "-name", "Upper Case", "-o", out, "amd64=" + dir},
		"absent":                  {"build", "-name", "podway:1", "-o", out, "amd64=" + filepath.Join(dir, "absent")},
		"ARCH=FOLDER":             {"build", "-name", "podway:1", "-o", out, dir},
	} {
		if err := run(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got error %v, want one that holds %s", args, err, want)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("failed builds left %v", left)
	}
}
