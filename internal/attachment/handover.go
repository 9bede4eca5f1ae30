package attachment

import (
	"context"
	"os"
	"time"

	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// The kernel keeps whoever deletes a link waiting for some 30 ms after the link
// is gone, and a process cannot end meanwhile. So DEL puts the veth into a link
// group, which the daemon deletes as soon as it hears of that.

// handOverTime is how long DEL waits before it deletes the link itself.
const handOverTime = 10 * time.Millisecond

// handOver gives the daemon, if the node has one, a moment to start deleting a veth.
func (s *session) handOver(veth *rtnl.Link) {
	if _, err := os.Stat(nodestate.Path(s.dataDir)); err != nil {
		return
	}
	if err := s.host.SetGroup(veth, owned.LeavingGroup); err != nil {
		return
	}
	_, _ = poll(handOverTime, func() (bool, error) {
		link, err := s.host.FindLink(veth.Name)
		return link == nil, err
	})
}

// DeleteLeaving is the daemon's part. Until ctx ends it deletes the veths that
// were handed over, each time it is woken. It fails silently, since DEL then takes over.
func DeleteLeaving(ctx context.Context, woken <-chan struct{}) {
	const overlapping = 3 // the next DEL may come while the kernel still holds on to the last
	for range overlapping {
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-woken:
				}
				if conn, err := rtnl.Open(); err == nil {
					_ = conn.DeleteGroup(owned.LeavingGroup)
					conn.Close()
				}
			}
		}()
	}
}
