// Package install puts the plugins and the conflist where the container runtime
// looks for them. It changes no file of another network's.
package install

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/podway/podway/internal/atomicfile"
)

const (
	mainPlugin = "podway"
	ipamPlugin = "podway-ipam"
	// loopback is called by containerd for every pod. The main plugin acts as it under that name.
	loopback = "loopback"
	toolName = "podwayctl"
)

// Plugins installs binaries from one folder into another.
type Plugins struct {
	From, To string
	digests  map[string]digest
}

type digest struct {
	of  fs.FileInfo
	sum [sha256.Size]byte
}

// Apply installs what is missing or differs, and returns the paths it wrote.
func (p *Plugins) Apply() (written []string, err error) {
	type file struct{ source, target string }
	files := []file{{mainPlugin, mainPlugin}, {ipamPlugin, ipamPlugin}}
	if _, err := os.Lstat(filepath.Join(p.To, loopback)); errors.Is(err, fs.ErrNotExist) || p.ownsLoopback() {
		// First, so that it is still recognised if the daemon dies in between.
		files = append([]file{{mainPlugin, loopback}}, files...)
	}
	for _, f := range files {
		copied, err := p.copy(f.source, f.target)
		if err != nil {
			return written, fmt.Errorf("installing the plugin %s: %w", f.target, err)
		}
		if copied {
			written = append(written, filepath.Join(p.To, f.target))
		}
	}
	return written, nil
}

// Tool copies podwayctl from beside this program into the plugins' folder, where the node may run programs.
func Tool(folder string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	p := Plugins{From: filepath.Dir(self), To: folder}
	if _, err := p.copy(toolName, toolName); err != nil {
		return fmt.Errorf("installing %s: %w", toolName, err)
	}
	return nil
}

func (p *Plugins) copy(source, target string) (copied bool, err error) {
	from, to := filepath.Join(p.From, source), filepath.Join(p.To, target)
	if p.same(from, to) {
		return false, nil
	}
	content, err := os.Open(from)
	if err != nil {
		return false, fmt.Errorf("%s must lie beside podwayd: %w", source, err)
	}
	defer content.Close()
	err = atomicfile.Replace(to, content, 0o755)
	return err == nil, err
}

// Installed returns the paths of Podway's binaries in the target folder.
func (p *Plugins) Installed() (paths []string) {
	for _, name := range []string{loopback, mainPlugin, ipamPlugin} {
		path := filepath.Join(p.To, name)
		if _, err := os.Lstat(path); err == nil && (name != loopback || p.ownsLoopback()) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (p *Plugins) ownsLoopback() bool {
	path := filepath.Join(p.To, loopback)
	return p.same(path, filepath.Join(p.To, mainPlugin)) || p.same(path, filepath.Join(p.From, mainPlugin))
}

// same reports whether two files are executable and equal.
func (p *Plugins) same(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA != nil || errB != nil || infoA.Size() != infoB.Size() || infoB.Mode()&0o100 == 0 {
		return false
	}
	sumA, errA := p.sum(a, infoA)
	sumB, errB := p.sum(b, infoB)
	return errA == nil && errB == nil && sumA == sumB
}

// sum reads a file again only after it changed.
func (p *Plugins) sum(path string, info fs.FileInfo) (sum [sha256.Size]byte, err error) {
	if d, ok := p.digests[path]; ok && os.SameFile(d.of, info) && d.of.ModTime().Equal(info.ModTime()) {
		return d.sum, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return sum, err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return sum, err
	}
	hash.Sum(sum[:0])
	if p.digests == nil {
		p.digests = map[string]digest{}
	}
	p.digests[path] = digest{info, sum}
	return sum, nil
}
