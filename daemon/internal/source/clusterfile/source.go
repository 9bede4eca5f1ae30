package clusterfile

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// Invalid is the problem of a cluster file that was edited and is now wrong.
const Invalid problem.Kind = "ClusterFileInvalid"

const (
	// quiet lets a writer that does not rename finish before the file is read.
	quiet = 50 * time.Millisecond
	// poll covers what inotify misses: a replaced folder, a network file system.
	poll = time.Second
)

// Follow feeds the loop from a file until ctx ends. A wrong file is an error
// at first; later it is a problem, and the last good content stays in force.
func Follow(ctx context.Context, path string, feed *cluster.Feed, problems *problem.List) error {
	seen, _ := os.Stat(path)
	c, err := Load(path)
	if err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watching the cluster file %s: %w", path, err)
	}
	// The folder, because editors and ConfigMap volumes replace the file.
	if err := watcher.Add(filepath.Dir(path)); err != nil {
		_ = watcher.Close()
		return fmt.Errorf("watching the cluster file %s: %w", path, err)
	}
	feed.Replace(c.Nodes, c.Services)
	go func() {
		defer watcher.Close()
		written := false
		for timer := time.NewTimer(quiet); ; {
			select {
			case <-ctx.Done():
				return
			case <-watcher.Errors:
			case event := <-watcher.Events:
				if filepath.Base(event.Name) == filepath.Base(path) {
					written = true
					timer.Reset(quiet)
				}
			case <-timer.C:
				now, _ := os.Stat(path)
				if written || !unchanged(seen, now) {
					seen, written = now, false
					reload(path, feed, problems)
				}
				timer.Reset(poll)
			}
		}
	}()
	return nil
}

func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func reload(path string, feed *cluster.Feed, problems *problem.List) {
	const source = "cluster file"
	c, err := Load(path)
	if err != nil {
		problems.Set(source, problem.New(Invalid, "%v; the last good content stays in force", err))
		return
	}
	problems.Set(source)
	feed.Replace(c.Nodes, c.Services)
}
