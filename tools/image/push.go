package main

import (
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// push uploads every architecture in an archive and returns NAME@DIGEST. It
// uses the credentials that "docker login" or "podman login" stored.
func push(archive, target string) (string, error) {
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return "", fmt.Errorf("image name %q must have the form REGISTRY/REPOSITORY:TAG: %w", target, err)
	}
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := unpack(archive, dir); err != nil {
		return "", err
	}
	outer, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return "", fmt.Errorf("%s is not an OCI archive: %w", archive, err)
	}
	manifest, err := outer.IndexManifest()
	if err != nil {
		return "", fmt.Errorf("%s is not an OCI archive: %w", archive, err)
	}
	if len(manifest.Manifests) == 0 {
		return "", fmt.Errorf("%s holds no image", archive)
	}
	digest := manifest.Manifests[0].Digest
	index, err := outer.ImageIndex(digest)
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", archive, err)
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return "", fmt.Errorf("pushing %s: %w", tag, err)
	}
	return fmt.Sprintf("%s@%s", tag, digest), nil
}
