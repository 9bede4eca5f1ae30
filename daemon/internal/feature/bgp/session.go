package bgp

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	codec "github.com/osrg/gobgp/v4/pkg/packet/bgp"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
)

// redialAfter is short, since until then the node's addresses may be out of reach.
const redialAfter = time.Second

// errLeave ends a session for good. When the daemon merely stops, the routes stay.
var errLeave = errors.New("the router is no longer a peer")

// session keeps one router up to date, in a goroutine of its own. It only dials out.
type session struct {
	terms
	passwordFile string
	offer        *wake.Value[offer]
	changed      wake.Signal
	stop         context.CancelCauseFunc
	ended        chan struct{}
	// state is set whenever the session comes up, goes down, or has sent something.
	state wake.Value[status.BGPSession]
}

func (s *session) run(ctx context.Context) {
	defer close(s.ended)
	var last error
	for ctx.Err() == nil {
		err := s.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		was := s.state.Get()
		if !was.Up && errors.Is(err, errClosed) && errors.Is(last, errWrongAS) {
			err = last
		}
		last = err
		down := status.BGPSession{
			Peer: s.Peer.Addr, ASN: uint32(s.Peer.ASN), Cause: err.Error(), Announced: []netip.Prefix{},
			Drops: was.Drops,
		}
		if was.Up {
			down.Drops++
		}
		s.state.Set(&down)
		select {
		case <-ctx.Done():
		case <-time.After(redialAfter):
		}
	}
}

// connect returns why the session ended, or never began.
func (s *session) connect(ctx context.Context) error {
	password, err := readPassword(s.passwordFile, s.Peer.Addr)
	if err != nil {
		return err
	}
	c, err := establish(ctx, s.terms, password)
	if err != nil {
		return err
	}
	defer c.close()
	slog.Info("BGP session is up", "peer", s.Peer.Addr, "asn", s.Peer.ASN)
	err = s.serve(ctx, c)
	switch {
	case errors.Is(err, errLeave):
		c.leave()
	case errors.Is(err, errSilent):
		c.notify(codec.BGP_ERROR_HOLD_TIMER_EXPIRED, 0)
	}
	return err
}

func (s *session) serve(ctx context.Context, c *conn) error {
	failed, refresh := make(chan error, 1), wake.New()
	go func() { failed <- listen(c, refresh) }()
	var keepAlive <-chan time.Time
	if c.Hold > 0 {
		keepAlive = time.Tick(c.Hold / 3)
	}
	up := status.BGPSession{
		Peer: s.Peer.Addr, ASN: uint32(s.Peer.ASN), Up: true, Since: time.Now(), Drops: s.state.Get().Drops,
	}
	has, err := c.update(nil, s.offer.Get())
	if err == nil {
		err = c.endOfRoutes()
	}
	for err == nil {
		up.Announced = append([]netip.Prefix{}, slices.SortedFunc(maps.Keys(has), netip.Prefix.Compare)...)
		s.state.Set(new(up))
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case err = <-failed:
		case <-keepAlive:
			err = c.send(codec.NewBGPKeepAliveMessage())
		case <-s.changed:
			has, err = c.update(has, s.offer.Get())
		case <-refresh:
			for r := range has {
				has[r] = path{} // no route has this path, so each is sent again
			}
			has, err = c.update(has, s.offer.Get())
		}
	}
	return err
}

func listen(c *conn, refresh wake.Signal) error {
	for {
		message, err := c.receive(c.Hold)
		if err != nil {
			return err
		}
		if _, asked := message.(*codec.BGPRouteRefresh); asked {
			refresh.Raise()
		}
	}
}
