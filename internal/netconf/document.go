// Package netconf parses and checks the plugins' configuration. Every error is
// a CNI error that names the key and the value. It touches nothing.
package netconf

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/owned"
)

// MaxSize is the most bytes that a config may have.
const MaxSize = 1 << 20

// OwnIPAM is the IPAM type that runs in process.
const OwnIPAM = "podway-ipam"

// Versions lists the CNI versions that the plugins speak, oldest first.
func Versions() []string { return []string{"0.3.1", "0.4.0", "1.0.0", "1.1.0"} }

// AllVersions lists every CNI version, oldest first. The loopback plugin speaks
// them all, since each runtime calls it with a config of its own.
func AllVersions() []string { return append([]string{"0.1.0", "0.2.0", "0.3.0"}, Versions()...) }

// Document is a config of which only the keys that find the store are checked.
// DEL and GC need no more, so a mistake elsewhere never strands a pod.
type Document struct {
	CNIVersion string
	Name       string
	IPAMType   string
	DataDir    string
	// JSON is the config as a delegate gets it.
	JSON []byte

	root any
}

// Read decodes a config of one of the given versions.
func Read(r io.Reader, versions []string) (*Document, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return nil, types.NewError(types.ErrIOFailure, "reading the config: "+err.Error(), "")
	}
	if len(data) > MaxSize {
		return nil, types.NewError(types.ErrInvalidNetworkConfig, "the config is larger than the limit of 1 MiB", "")
	}
	d := &Document{JSON: bytes.TrimPrefix(data, []byte("\ufeff"))}
	d.root, err = decode(d.JSON)
	if err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "the config "+err.Error(), "")
	}

	root := value{raw: d.root, err: &err}
	if root.key("plugins").isSet() && !root.key("type").isSet() {
		return nil, types.NewError(types.ErrInvalidNetworkConfig, `the config is a whole conflist: a plugin takes `+
			`one entry of "plugins", with "cniVersion" and "name" added; cnitool takes the conflist`, "")
	}
	// The first version did not have the key.
	d.CNIVersion = cmp.Or(root.key("cniVersion").text(), "0.1.0")
	if err == nil && !slices.Contains(versions, d.CNIVersion) {
		root.key("cniVersion").failf("it must be one of %s", strings.Join(versions, ", "))
		return nil, types.NewError(types.ErrIncompatibleCNIVersion, err.Error(), "")
	}
	d.Name = root.key("name").text()
	if !IsName(d.Name) {
		root.key("name").failf("it must be %s", NameRule)
	}
	kind := root.key("ipam").key("type")
	d.IPAMType = cmp.Or(kind.text(), OwnIPAM)
	if !IsName(d.IPAMType) {
		kind.failf("it must be the name of a plugin, such as %s", OwnIPAM)
	}
	d.DataDir = owned.DataDir
	dirs := []value{root.key("dataDir")}
	if !d.Delegates() { // another plugin's folder has another layout
		dirs = append(dirs, root.key("ipam").key("dataDir"))
	}
	for _, v := range slices.Backward(dirs) {
		if dir := v.text(); filepath.IsAbs(dir) && !strings.ContainsRune(dir, 0) {
			d.DataDir = filepath.Clean(dir)
		} else if dir != "" {
			v.failf("it must be an absolute path")
		}
	}
	return d, err
}

func decode(data []byte) (any, error) {
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		return nil, errors.New("is in UTF-16: save it as UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var root any
	err := decoder.Decode(&root)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return nil, fmt.Errorf("is not JSON: line %d: %w", line, err)
	}
	if errors.Is(err, io.EOF) {
		return nil, errors.New("is empty: it belongs on standard input")
	}
	if err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	_, isObject := root.(map[string]any)
	if !isObject || len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return nil, errors.New("must be one JSON object, with nothing after it")
	}
	return root, nil
}

// Delegates reports whether another plugin chooses the addresses.
func (d *Document) Delegates() bool { return d.IPAMType != OwnIPAM }

// AtLeast reports whether the config's version is the given one or later.
func (d *Document) AtLeast(version string) bool {
	return slices.Index(AllVersions(), d.CNIVersion) >= slices.Index(AllVersions(), version)
}

// ValidAttachments returns what GC must keep.
func (d *Document) ValidAttachments() ([]types.GCAttachment, error) {
	var err error
	root := value{raw: d.root, err: &err}
	list := root.key("cni.dev/valid-attachments")
	if !list.isSet() {
		list = root.key("cni.dev/attachments") // as the first text of CNI 1.1.0 had it
	}
	var valid []types.GCAttachment
	for _, v := range list.list() {
		a := types.GCAttachment{ContainerID: v.key("containerID").text(), IfName: v.key("ifname").text()}
		if a.ContainerID == "" || a.IfName == "" {
			v.failf("it must have containerID and ifname")
		}
		valid = append(valid, a)
	}
	return valid, err
}

// NameRule says what IsName accepts.
const NameRule = "at most 255 letters, digits, '_', '.' and '-', starting with a letter or digit"

// IsName reports whether CNI allows s as a network name or container ID.
func IsName(s string) bool {
	for i, c := range []byte(s) {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || c != '_' && c != '.' && c != '-') {
			return false
		}
	}
	return s != "" && len(s) <= 255
}
