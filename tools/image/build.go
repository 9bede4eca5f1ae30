package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// spec describes an image. The same spec and files give the same bytes.
type spec struct {
	names      []string
	entrypoint []string
	cmd        []string
	labels     map[string]string
	roots      []root
}

// root is the whole file system of the image for one architecture.
type root struct{ arch, dir string }

func build(s spec, archive string) error {
	var index v1.ImageIndex = empty.Index
	for _, r := range s.roots {
		image, err := s.image(r)
		if err != nil {
			return fmt.Errorf("building the %s image from %s: %w", r.arch, r.dir, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: r.arch}},
		})
	}
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	for _, n := range s.names {
		tag, err := name.NewTag(n)
		if err != nil {
			return fmt.Errorf("image name %q: %w", n, err)
		}
		// Container runtimes spell the default registry without "index.".
		full := strings.Replace(tag.Name(), name.DefaultRegistry+"/",
			strings.TrimPrefix(name.DefaultRegistry, "index.")+"/", 1)
		annotations := map[string]string{"io.containerd.image.name": full, "org.opencontainers.image.ref.name": full}
		if err := path.AppendIndex(index, layout.WithAnnotations(annotations)); err != nil {
			return err
		}
	}
	return writeArchive(archive, dir)
}

func (s spec) image(r root) (v1.Image, error) {
	var files bytes.Buffer
	if err := pack(&files, r.dir); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: r.arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: s.entrypoint,
			Cmd:        s.cmd,
			Labels:     s.labels,
			Env:        []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// writeArchive replaces the archive in one step, so that no reader sees half of it.
func writeArchive(archive, dir string) error {
	f, err := os.CreateTemp(filepath.Dir(archive), ".image")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := pack(f, dir); err != nil {
		return err
	}
	if err := f.Chmod(0o644); err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), archive)
}
