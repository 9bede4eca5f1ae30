package bgp

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/internal/statefile"
)

// record is what it takes to withdraw the routes of a daemon that has stopped, which routers otherwise keep.
type record struct {
	Sessions []recorded `json:"sessions"`
}

type recorded struct {
	terms
	Password string `json:"password,omitempty"`
}

func recordPath(dataDir string) string { return filepath.Join(dataDir, "bgp.json") }

func recordFile(dataDir string) statefile.File[record] {
	return statefile.File[record]{Path: recordPath(dataDir), Version: 1, Mode: 0o600}
}

// Remove opens each recorded session and ends it for good. A router that
// cannot be told drops the routes by itself, restartTime after the daemon stopped.
func Remove(folders feature.Folders) (removed []string, err error) {
	var r record
	_, err = recordFile(folders.Data).Read(&r)
	if err != nil && !errors.Is(err, statefile.ErrDamaged) { // a damaged record is as good as none
		return nil, err
	}
	told := make([]bool, len(r.Sessions))
	var telling sync.WaitGroup
	for i, s := range r.Sessions {
		telling.Go(func() { told[i] = s.Graceful && withdrawAll(s) })
	}
	telling.Wait()
	for i, s := range r.Sessions {
		if told[i] {
			removed = append(removed, fmt.Sprintf("this node's routes from the BGP router %s", s.Peer.Addr))
		}
	}
	files, err := feature.RemoveFiles(recordPath(folders.Data), basisPath(folders.Data))
	return append(removed, files...), err
}

// withdrawAll tries for a while, since a router takes a moment to notice that the last session has ended.
func withdrawAll(s recorded) (told bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(redialAfter / 2) {
		c, err := establish(ctx, s.terms, s.Password)
		if err != nil {
			continue
		}
		err = c.endOfRoutes()
		c.leave()
		c.close()
		return err == nil
	}
	return false
}
