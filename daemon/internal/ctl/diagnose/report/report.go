// Package report packs a node's state for a bug report. It reads only what it
// names, and that includes no key, no credential and no other program's config.
package report

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/report/archive"
	"github.com/podway/podway/daemon/internal/ctl/reach/local"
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
	}
	files := archive.Files{}
	for _, p := range parts {
		var content bytes.Buffer
		err := p.write(&content)
		files.Add(p.name, content.Bytes(), err)
	}
	// The kubelet keeps a file for the daemon's present run and one for the last. A pod does not see them.
	logs, _ := filepath.Glob("/var/log/pods/*_podway-*/podwayd/*.log")
	for _, path := range logs {
		content, err := os.ReadFile(path)
		files.Add("podwayd-run-"+filepath.Base(path), content, err)
	}
	return files.Pack()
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
