package install

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/nodestate"
)

// Failed is the problem of a file that could not be written.
const Failed problem.Kind = "InstallFailed"

const (
	// gather lets another program finish its writing.
	gather = 200 * time.Millisecond
	// settleTime bounds the wait for probes and the announcement before a node's first pod.
	// A later change of path would reset connections that are masqueraded to the old link.
	settleTime = 1500 * time.Millisecond
	settlePoll = 20 * time.Millisecond
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node *feature.Node
	Settings
	Network  *wake.Value[plan.Network]
	TakeOver *feature.TakeOver
}

// Outputs are what other features may read.
type Outputs struct {
	// Ready opens once the conflist is written, so that the node takes pods.
	Ready *wake.Latch
}

// Feature is the plugin's installation, which is always on.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{Ready: wake.NewLatch()}}
}

// Settings are the feature's flags.
type Settings struct{ cniVersion string }

// Flags defines --cni-version.
func (s *Settings) Flags(flags *pflag.FlagSet) {
	flags.Var(flagvalue.OneOf(&s.cniVersion, DefaultCNIVersion, "1.1.0", "0.4.0", "0.3.1"), "cni-version",
		"cniVersion of the conflist")
}

// Start adds one part for the plugins and the node's state, one for the conflist, which comes after all others,
// and one that sees whether the runtime finds them.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	folders := node.Folders
	plugins := node.AddBeforePods(reconcile.Spec{Name: "plugins", Failure: Failed, Gather: gather},
		&pluginsPart{Feature: f, plugins: Plugins{From: folders.Plugins, To: folders.CNIBin}})
	conflist := node.Parts.Add(reconcile.Spec{
		Name: "conflist", Failure: Failed, Gather: gather, After: []*wake.Latch{node.PodsMayStart},
	},
		&conflistPart{Feature: f})

	if node.API != nil {
		node.Parts.Add(reconcile.Spec{Name: "runtime", After: []*wake.Latch{f.Ready}}, &runtimePart{Feature: f})
	}

	wake.OnChangeOf(f.Network, ownPlan, plugins.Wake)
	wake.OnChangeOf(f.Network, ownPlan, conflist.Wake)
	node.Files.OnFolder(folders.CNIBin, func(fsnotify.Event) { plugins.Disturbed() })
	node.Files.OnFolder(folders.CNIConf, func(fsnotify.Event) { conflist.Disturbed() })
	node.Files.OnFolder(folders.Data, func(e fsnotify.Event) {
		if e.Name == node.State.Path() || e.Name == folders.Data {
			plugins.Disturbed()
			conflist.Disturbed()
		}
	})
	return nil
}

// Remove takes away the conflist first, so that the runtime adds no pod meanwhile, and then the plugins.
func Remove(folders feature.Folders) ([]string, error) {
	plugins := Plugins{From: folders.Plugins, To: folders.CNIBin}
	paths := []string{Conflist{Dir: folders.CNIConf}.Path(), filepath.Join(folders.CNIBin, toolName)}
	return feature.RemoveFiles(append(paths, plugins.Installed()...)...)
}

// own is the aspect of the plan that the files depend on.
type own struct {
	self  *cluster.Node
	local *plan.Local
}

func ownPlan(network *plan.Network) own { return own{network.Self, network.Local} }

type pluginsPart struct {
	*Feature
	plugins Plugins
	applied own
}

// Sync keeps the plugins, and the file in which other features have put the node's state.
func (p *pluginsPart) Sync(context.Context, bool) (reconcile.Result, error) {
	network := p.Network.Get()
	if network == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	result := reconcile.Result{Planned: ownPlan(network) != p.applied}
	p.applied = ownPlan(network)
	written, stateErr := p.Node.State.Update(func(*nodestate.State) {})
	result.Note(written && stateErr == nil, p.Node.State.Path())
	paths, err := p.plugins.Apply()
	for _, path := range paths {
		result.Note(true, path)
	}
	return result, errors.Join(err, stateErr)
}

type conflistPart struct {
	*Feature
	began        time.Time
	applied      own
	neededDaemon bool
}

// Sync writes the conflist, which makes the node Ready.
func (p *conflistPart) Sync(context.Context, bool) (reconcile.Result, error) {
	node, network := p.Node, p.Network.Get()
	conflist := Conflist{
		Dir: node.Folders.CNIConf, CNIVersion: p.cniVersion, DataDir: node.Folders.Data,
		Ranges: network.Self.Ranges, MTU: network.Local.PodMTU, NeedsDaemon: node.State.Get().WaitForEgress,
	}
	if !p.Ready.IsOpen() && p.settling(conflist, network) {
		return reconcile.Result{Waiting: true, Again: settlePoll}, nil
	}
	result := reconcile.Result{Planned: ownPlan(network) != p.applied || conflist.NeedsDaemon != p.neededDaemon}
	p.applied, p.neededDaemon = ownPlan(network), conflist.NeedsDaemon
	written, err := conflist.Apply()
	if err != nil {
		return result, err
	}
	result.Note(written, conflist.Path())
	if p.TakeOver != nil {
		if err := p.TakeOver.AfterConflist(conflist.Path()); err != nil {
			return result, err
		}
	}
	result.Problems = conflist.Foreign()
	if node.Publisher != nil {
		node.Publisher.SetRefusal(network.Local.Refusal)
	}
	if !p.Ready.IsOpen() {
		p.Ready.Open()
		slog.Info("ready", "conflist", conflist.Path())
	}
	return result, nil
}

// settling says that a node that has never taken pods should wait for its paths, or for peers to hear of it.
func (p *conflistPart) settling(conflist Conflist, network *plan.Network) bool {
	if p.began.IsZero() {
		p.began = time.Now()
	}
	if _, err := os.Stat(conflist.Path()); err == nil || time.Since(p.began) > settleTime {
		return false
	}
	if publisher := p.Node.Publisher; publisher != nil && !publisher.Announced.IsOpen() {
		return true
	}
	return slices.ContainsFunc(network.Peers, func(peer *plan.Peer) bool {
		return slices.ContainsFunc(peer.Ranges, func(r plan.Range) bool { return r.Reason == plan.ProbesFail })
	})
}
