//go:build linux

package uninstall

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/daemon/internal/agent"
	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

type removal struct {
	Node
	removed []string
}

// Run removes all that it finds. It carries on after an error, and can be run again.
// It calls first once no daemon can run, while the node still has its network.
func (n Node) Run(first func()) (Outcome, error) {
	unlock, err := n.keepDaemonOut()
	if err != nil {
		return Outcome{Removed: []string{}}, err
	}
	defer unlock()
	first()
	r := &removal{Node: n, removed: []string{}}
	missing := slices.DeleteFunc([]string{
		filepath.Join(n.CNIConfDir, owned.Conflist), filepath.Join(n.CNIBinDir, "podway"), nodestate.Path(n.DataDir),
	}, exists)
	err = r.run(slices.Insert(agent.Removals(), 0, install.Remove)...)
	if err == nil { // else the next run needs the record of the sysctls
		err = r.state()
	}
	if len(r.removed) == 0 {
		missing = nil
	}
	return Outcome{Removed: r.removed, Missing: missing}, err
}

func (r *removal) run(removals ...feature.Removal) (err error) {
	for _, remove := range removals {
		removed, removeErr := remove(r.folders())
		r.removed = append(r.removed, removed...)
		err = errors.Join(err, removeErr)
		if errors.Is(err, feature.ErrPodsRemain) {
			break
		}
	}
	return err
}

func (n Node) folders() feature.Folders {
	return feature.Folders{
		Plugins: n.PluginDir, CNIConf: n.CNIConfDir, CNIBin: n.CNIBinDir, Data: n.DataDir,
		Sysctls: sysctl.Dir(n.SysctlDir),
	}
}

func (r *removal) note(format string, args ...any) {
	r.removed = append(r.removed, fmt.Sprintf(format, args...))
}

// keepDaemonOut fails while a daemon runs, which would put everything back.
func (n Node) keepDaemonOut() (unlock func(), err error) {
	const advice = "nothing was removed; stop it first (in Kubernetes, \"podwayctl uninstall --cluster\" does that, " +
		"and so does applying uninstall.yaml)"
	lock, err := os.Open(owned.DaemonLock(n.DataDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; run this as root", err)
	}
	unlock = func() { _ = lock.Close() }
	if lock != nil {
		if locked := agent.TryLock(lock, 2*time.Second); !locked {
			unlock()
			return nil, errors.New("podwayd runs on this node, so " + advice)
		}
	}
	if socket := daemonSocket(); socket != "" {
		unlock()
		return nil, fmt.Errorf("podwayd runs on this node with another --data-dir (it listens on %s), so %s",
			socket, advice)
	}
	return unlock, nil
}

// daemonSocket finds a daemon in this network namespace, whatever its data folder.
func daemonSocket() string {
	sockets, _ := os.ReadFile("/proc/net/unix")
	usual := owned.StatusSocket(owned.DataDir)
	for field := range strings.FieldsSeq(string(sockets)) {
		if strings.HasPrefix(field, filepath.Dir(usual)+"/") && filepath.Base(field) == filepath.Base(usual) {
			return field
		}
	}
	return ""
}
