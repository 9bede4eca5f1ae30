//go:build e2e

package main

import (
	"archive/tar"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func TestMakePushUploadsTheFourBinaries(t *testing.T) {
	target := startRegistry(t)
	if out, err := exec.Command("make", "-C", "../..", "push", "IMAGE="+target, "ARCHS="+runtime.GOARCH,
		"DIST="+t.TempDir()).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	tag, err := name.NewTag(target)
	check(t, err)
	image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	check(t, err)
	var got []string
	files := tar.NewReader(mutate.Extract(image))
	for header, err := files.Next(); err == nil; header, err = files.Next() {
		if header.Typeflag == tar.TypeReg {
			got = append(got, header.Name)
		}
	}
	want := []string{
		"LICENSE", "usr/local/bin/podway", "usr/local/bin/podway-ipam", "usr/local/bin/podwayctl",
		"usr/local/bin/podwayd",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the image holds %q, want %q", got, want)
	}
}
