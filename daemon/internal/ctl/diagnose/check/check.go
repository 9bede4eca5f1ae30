// Package check sends real packets between pods and nodes all over a cluster,
// and names the likely cause of each failure.
package check

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

const (
	// GroupSize is the most nodes that all send to each other.
	GroupSize    = 12
	groupsAtOnce = 4
)

// Check is the settings of a run.
type Check struct {
	Dial session.Dialer
	// Port is where the listeners are; 0 takes a free one.
	Port uint16
	// Timeout is how long an answer may take.
	Timeout time.Duration
	// API is nil without an API server. Namespace holds Podway's pods.
	API       *access.API
	Namespace string
	// RealPods has the runtime start a pod on each node, which may take PodTimeout. It connects to
	// Egress, if that is set.
	RealPods   bool
	PodTimeout time.Duration
	Egress     string
	// Progress is told how many nodes are done. Calls may be concurrent.
	Progress func(done int)
}

// Run checks the nodes. Whatever goes wrong is a finding in the report.
func (c Check) Run(ctx context.Context, nodes []string) Report {
	var running sync.WaitGroup
	var done atomic.Int64
	slots := make(chan struct{}, groupsAtOnce)
	var groups []*group
	for _, names := range split(nodes) {
		slots <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		g := newGroup(c, names)
		groups = append(groups, g)
		running.Go(func() {
			g.run(ctx)
			c.Progress(int(done.Add(int64(len(names)))))
			<-slots
		})
	}
	running.Wait()
	return newReport(groups)
}

// split deals the nodes out like cards. Names that are next to each other tend
// to share a rack or a zone, and the paths between those are the ones that break.
func split(nodes []string) [][]string {
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	groups := make([][]string, (len(nodes)+GroupSize-1)/GroupSize)
	for i, name := range nodes {
		groups[i%len(groups)] = append(groups[i%len(groups)], name)
	}
	return groups
}
