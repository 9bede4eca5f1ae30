package install

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/attachment"
)

// The problems of a container runtime that uses other folders than the daemon.
const (
	RuntimeMissesPlugins problem.Kind = "RuntimeMissesPlugins"
	RuntimeMissesConfig  problem.Kind = "RuntimeMissesConfig"
)

const (
	// configGrace is how long the runtime and the kubelet may take to notice the conflist.
	configGrace = 30 * time.Second
	// A fault shows soon after an install, so the pause between two looks grows.
	shortestLook = 3 * time.Second
	longestLook  = time.Minute
)

// runtimePart finds a runtime that looks for the conflist or the plugins in other folders. The pod cannot read the
// runtime's config, so it goes by what the kubelet reports. It ends once the node has a pod.
type runtimePart struct {
	*Feature
	began time.Time
	// configSeen says that the kubelet has stopped waiting for a config, and mayNotReadPods that the right is missing.
	configSeen, mayNotReadPods bool
	problems                   []problem.Problem
}

// Sync never fails: an API server that does not answer is a problem of its own.
func (p *runtimePart) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	if p.began.IsZero() {
		p.began = time.Now()
	}
	pods, _ := attachment.Open(p.Node.Folders.Data).List()
	if slices.ContainsFunc(pods, startedByKubelet) || p.configSeen && p.mayNotReadPods {
		return reconcile.Result{Done: true}, nil
	}
	problems, err := p.look(ctx)
	if err == nil {
		p.problems = problems
	} else {
		slog.Debug("asking what the kubelet reports", "error", err)
	}
	pause := min(max(time.Since(p.began)/4, shortestLook), longestLook)
	return reconcile.Result{Problems: p.problems, Again: pause}, nil
}

// startedByKubelet is false for the pod that "podwayctl check" adds by itself.
func startedByKubelet(r attachment.Record) bool { return r.Pod.Name != "" }

func (p *runtimePart) look(ctx context.Context) ([]problem.Problem, error) {
	api, name, folders := p.Node.API, p.Node.NodeName, p.Node.Folders
	if !p.configSeen {
		complaint, err := api.NetworkComplaint(ctx, name)
		if err != nil {
			return nil, err
		}
		p.configSeen = complaint == ""
		if !p.configSeen && time.Since(p.began) > configGrace {
			return []problem.Problem{problem.New(RuntimeMissesConfig,
				"Podway's config is in %s and its plugins in %s, but the container runtime says %q, so no pod starts "+
					"here; set the chart's cni.confDir and cni.binDir to the runtime's folders, which \"%s preflight "+
					"--host\" on the node names (by default k3s reads /var/lib/rancher/k3s/agent/etc/cni/net.d)",
				folders.CNIConf, folders.CNIBin, complaint, filepath.Join(folders.CNIBin, toolName))}, nil
		}
	}
	if p.mayNotReadPods {
		return nil, nil
	}
	searched, err := api.FoldersThatLackPlugins(ctx, name)
	p.mayNotReadPods = kube.IsForbidden(err)
	// An Event that names the daemon's own folder is from before the plugins were there.
	isOurs := func(dir string) bool { return filepath.Clean(dir) == folders.CNIBin }
	if len(searched) == 0 || slices.ContainsFunc(searched, isOurs) {
		return nil, err
	}
	return []problem.Problem{problem.New(RuntimeMissesPlugins,
		"the container runtime looks for plugins in %[1]s, and Podway's are in %[2]s, so no pod starts here; set the "+
			"chart's cni.binDir (--cni-bin-dir) to %[1]s", searched[0], folders.CNIBin)}, nil
}
