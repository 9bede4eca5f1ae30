package bgp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/internal/atomicfile"
)

// record is what it takes to withdraw the routes of a daemon that has stopped, which routers otherwise keep.
type record struct {
	Version  int        `json:"version"`
	Sessions []recorded `json:"sessions"`
}

type recorded struct {
	terms
	Password string `json:"password,omitempty"`
}

func recordPath(dataDir string) string { return filepath.Join(dataDir, "bgp.json") }

func writeRecord(dataDir string, sessions []recorded) (written bool, err error) {
	data, err := json.Marshal(record{Version: 1, Sessions: sessions})
	if err != nil {
		return false, err
	}
	return atomicfile.Write(recordPath(dataDir), append(data, '\n'), 0o600)
}

// Remove opens each recorded session and ends it for good. A router that
// cannot be told drops the routes by itself, two minutes after the daemon stopped.
func (*Feature) Remove(folders feature.Folders) (removed []string, err error) {
	data, err := os.ReadFile(recordPath(folders.Data))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var r record
	_ = json.Unmarshal(data, &r) // a damaged record is as good as none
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
	files, err := feature.RemoveFiles(recordPath(folders.Data))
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
