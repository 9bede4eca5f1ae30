// Package report packs a node's state for a bug report. It reads only what it
// names, and that includes no key, no credential and no other program's config.
package report

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/ctl/local"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/calllog"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/version"
)

type part struct {
	name  string
	write func(io.Writer) error
}

// Archive returns a gzipped tar file. What cannot be read, as when the daemon
// is down, is named in its errors.txt.
func Archive(ctx context.Context, dataDir, confDir string) ([]byte, error) {
	var failures bytes.Buffer
	daemon := local.Client{DataDir: dataDir}
	parts := []part{
		{"versions.txt", versions},
		{"status.json", asJSON(func() (status.Node, error) { return daemon.Node(ctx) })},
		{"peers.json", asJSON(func() ([]status.Peer, error) { return daemon.Peers(ctx) })},
		{"leases.json", asJSON(func() ([]status.Lease, error) { return local.ReadLeases(dataDir) })},
		{"plugin-calls.json", asJSON(func() ([]calllog.Call, error) { return calllog.Read(dataDir) })},
		{"node.json", func(w io.Writer) error { return copyFile(w, nodestate.Path(dataDir)) }},
		{"cni.txt", func(w io.Writer) error { return configs(w, confDir) }},
		{"links.txt", links}, {"routes.txt", routes}, {"rules.txt", rules}, {"neighbours.txt", neighbours},
		{"nftables.txt", tables}, {"sysctls.txt", sysctls},
		{"errors.txt", func(w io.Writer) error { _, err := failures.WriteTo(w); return err }},
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, p := range parts {
		var content bytes.Buffer
		if err := p.write(&content); err != nil {
			fmt.Fprintf(&failures, "%s: %v\n", p.name, err)
		}
		if content.Len() == 0 {
			continue
		}
		err := archive.WriteHeader(&tar.Header{
			Name: path.Join("podway-report", p.name), Mode: 0o644, Size: int64(content.Len()), ModTime: time.Now(),
		})
		if err == nil {
			_, err = content.WriteTo(archive)
		}
		if err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}

func asJSON[T any](read func() (T, error)) func(io.Writer) error {
	return func(w io.Writer) error {
		value, err := read()
		if err != nil {
			return err
		}
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
}

func copyFile(w io.Writer, path string) error {
	data, err := os.ReadFile(path)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func versions(w io.Writer) error {
	var name unix.Utsname
	err := unix.Uname(&name)
	fmt.Fprintf(w, "podwayctl %s\nLinux %s %s\n", version.String(), unix.ByteSliceToString(name.Release[:]),
		unix.ByteSliceToString(name.Machine[:]))
	return err
}

// configs gives other files and chained plugins by name alone: they may hold tokens.
func configs(w io.Writer, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		fmt.Fprintf(w, "file %q\n", entry.Name())
	}
	data, err := os.ReadFile(filepath.Join(dir, owned.Conflist))
	if err != nil {
		return err
	}
	var list struct {
		CNIVersion string
		Plugins    []struct{ Type string }
	}
	err = json.Unmarshal(data, &list)
	fmt.Fprintf(w, "%s has cniVersion %q and the plugins %q\n", owned.Conflist, list.CNIVersion, list.Plugins)
	return err
}
