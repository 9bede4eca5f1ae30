package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/source/clusterfile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// Events come in bursts, and one pass can serve a whole burst.
const (
	gather     = 20 * time.Millisecond
	gatherPods = 200 * time.Millisecond
)

func (a *agent) openSource(ctx context.Context) error {
	if a.cfg.ClusterFile != "" {
		return clusterfile.Follow(ctx, a.cfg.ClusterFile, a.feed, a.problems)
	}
	config, err := kube.LoadConfig(a.cfg.Kubeconfig, a.cfg.APIServer)
	if err != nil {
		return err
	}
	if a.client, err = kube.NewClient(config); err != nil {
		return err
	}
	a.publisher = kube.NewPublisher(a.client, a.cfg.NodeName, a.problems)
	go a.publisher.Run(ctx)
	go kube.Source{Client: a.client, Feed: a.feed, Problems: a.problems, Publisher: a.publisher}.Run(ctx)
	go a.client.RecordEvents(ctx, a.cfg.NodeName, a.problemsChanged, a.eventProblems)
	return nil
}

// watch turns changes in the kernel and on disk into tasks.
func (a *agent) watch(ctx context.Context) error {
	leaving := wake.New()
	attachment.DeleteLeaving(ctx, leaving)
	err := a.kernel.Watch(ctx, func(event route.Event) {
		switch event {
		case route.Damaged:
			a.queue.add(damaged, gather+a.fight.delay())
		case route.HostChanged:
			a.queue.add(hostChanged, gather+a.fight.delay())
		case route.PodDamaged:
			a.queue.add(podsDamaged, gatherPods+a.fight.delay())
		case route.PodChanged:
			a.queue.add(podsChanged, gatherPods)
		case route.PodLeaving:
			leaving.Raise()
		}
	})
	if err != nil {
		return err
	}
	err = nft.Watch(ctx, func(change nft.Change) {
		a.hostFirewall.keeper.Notice(change)
		if change.Affects(owned.NodeTable) {
			a.queue.add(damaged, gather+a.fight.delay())
		}
		if change.Affects(owned.PodsTable) || change.Affects(owned.FastPathTable) {
			a.fastPath.stale.Store(true)
			a.queue.add(podsDamaged, gather+a.fight.delay())
		}
	})
	if err != nil {
		return err
	}
	return a.watchFiles(ctx)
}

func (a *agent) watchFiles(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		// inotify instances run out on busy nodes, and the resync still covers the files.
		slog.Warn("changes to the plugins and the conflist will be noticed late", "error", err)
		return nil
	}
	dirs := []string{a.cfg.CNIConfDir, a.cfg.CNIBinDir, a.cfg.DataDir}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return fmt.Errorf("creating the folder %s: %w", dir, err)
		}
		_ = watcher.Add(dir)
	}
	go func() {
		defer watcher.Close()
		for {
			select {
			case <-ctx.Done():
				return
			case <-watcher.Errors:
			case event := <-watcher.Events:
				if event.Name == filepath.Join(a.cfg.DataDir, owned.StoreFolder) && !event.Has(fsnotify.Create) {
					a.queue.add(podsDamaged, gatherPods)
				} else if filepath.Dir(event.Name) != a.cfg.DataDir ||
					filepath.Base(event.Name) == filepath.Base(a.state.path()) {
					a.queue.add(filesChanged, gatherPods+a.fight.delay())
				}
			}
		}
	}()
	return nil
}

// lockNode keeps a second daemon off the node.
func lockNode(dataDir string) (unlock func(), err error) {
	dir := owned.RunDir(dataDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("creating the run folder (podwayd must run as root): %w", err)
	}
	lock, err := os.OpenFile(owned.DaemonLock(dataDir), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	// A daemon that was killed may take a moment to end.
	for deadline := time.Now().
		Add(3 * time.Second); unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(gather) {
		if time.Now().After(deadline) {
			_ = lock.Close()
			return nil, fmt.Errorf("another podwayd works with %s; stop it first", dataDir)
		}
	}
	return func() { _ = lock.Close() }, nil
}
