package attachment

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/ipam"
)

// session is one operation on the store and the node's kernel.
type session struct {
	*Store
	host  rtnl.Conn
	locks locks
	// own is the attachment that ADD has locked throughout, and leaving that of DEL.
	own, leaving ipam.Key
}

func (s *Store) begin() (*session, error) {
	locks, err := s.openLocks()
	// Where the file cannot be made nobody holds a lock, and DEL must still work.
	if err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		return nil, err
	}
	host, err := rtnl.Open()
	if err != nil {
		locks.close()
		return nil, err
	}
	return &session{Store: s, host: host, locks: locks}, nil
}

// beginInDaemon is begin for all but the calls of the plugin.
func (s *Store) beginInDaemon() (*session, error) {
	session, err := s.begin()
	if err != nil {
		return nil, err
	}
	session.locks.ofDaemon = true
	return session, nil
}

func (s *session) end() {
	s.host.Close()
	s.locks.close()
}

func isGone(err error) bool { return errors.Is(err, unix.ENODEV) }

// podRoutes returns the node's routes to its pods, by the index of their link.
func (s *session) podRoutes() (map[int32][]netip.Addr, error) {
	routes, err := s.host.Routes(func(r rtnl.Route, ours bool) bool { return ours && r.ToPod() })
	addrs := map[int32][]netip.Addr{}
	for _, r := range routes {
		addrs[r.Link] = append(addrs[r.Link], r.Dst.Addr())
	}
	return addrs, err
}

// without returns the distinct members of all that are not in some.
func without(all, some []netip.Addr) []netip.Addr {
	var rest []netip.Addr
	for _, a := range all {
		if !slices.Contains(some, a) && !slices.Contains(rest, a) {
			rest = append(rest, a)
		}
	}
	return rest
}

// poll waits for what the kernel does in the background, mostly within microseconds.
func poll(patience time.Duration, done func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(patience)
	for pause := 20 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		// time.Sleep would round this up to a millisecond.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil)
	}
	return false, nil
}
