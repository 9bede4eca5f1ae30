// Package filewatch tells features of changes in the node's folders, through
// one inotify instance. It creates a folder that is missing, and nothing else.
package filewatch

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
)

// Watcher takes its handlers, which must not block, before Start.
type Watcher struct {
	byFolder map[string][]func(fsnotify.Event)
}

// OnFolder asks for changes to a folder's entries.
func (w *Watcher) OnFolder(dir string, handler func(fsnotify.Event)) {
	if w.byFolder == nil {
		w.byFolder = map[string][]func(fsnotify.Event){}
	}
	w.byFolder[dir] = append(w.byFolder[dir], handler)
}

// Start subscribes and returns. The handlers are then called until ctx ends.
func (w *Watcher) Start(ctx context.Context) error {
	for dir := range w.byFolder {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return fmt.Errorf("creating the folder %s: %w", dir, err)
		}
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		// inotify instances run out on busy nodes, and each part's full pass still covers the files.
		slog.Warn("changes to the plugins and the conflist will be noticed late", "error", err)
		return nil
	}
	for dir := range w.byFolder {
		_ = watcher.Add(dir)
	}
	go w.dispatch(ctx, watcher)
	return nil
}

func (w *Watcher) dispatch(ctx context.Context, watcher *fsnotify.Watcher) {
	defer watcher.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-watcher.Errors:
		case event := <-watcher.Events:
			handlers, folderItself := w.byFolder[event.Name]
			if !folderItself {
				handlers = w.byFolder[filepath.Dir(event.Name)]
			}
			for _, handler := range handlers {
				handler(event)
			}
		}
	}
}
