package enforce

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/nfnetlink"
	"github.com/podway/podway/daemon/internal/model/names"
	"github.com/podway/podway/daemon/internal/model/packet"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// longestHold is when an answer goes on although its addresses are not open: DNS must work all the same.
const longestHold = 2 * time.Second

// dnsReader holds the answers of cluster DNS until the rules have their addresses.
// It exists only while a policy has domainNames.
type dnsReader struct {
	book    names.Book
	servers *policywatch.DNS
	writer  *nft.Writer
	// wake asks for a pass.
	wake func()
	stop context.CancelFunc
	// takeQueue is nil once it has succeeded.
	takeQueue func() error
	// inherited says that the last daemon's openings are in the book.
	inherited bool
}

// followDNS starts or ends the reader, as the policies need it.
func (r *reconciler) followDNS(parent context.Context, wanted bool) {
	if !wanted {
		r.stopDNS()
	}
	if wanted && r.dns == nil {
		ctx, stop := context.WithCancel(parent)
		dns := &dnsReader{
			servers: policywatch.WatchDNS(ctx, r.node.API, r.runner.Wake),
			writer:  nft.NewOwnedWriter(owned.PolicyDNSTable),
			wake:    r.runner.Wake, stop: stop,
		}
		dns.takeQueue = func() error { return nfnetlink.ReadQueue(ctx, owned.DNSQueue, dns.queued) }
		r.dns = dns
	}
}

func (r *reconciler) stopDNS() {
	if r.dns != nil {
		r.dns.writer.Close()
		r.dns.stop()
		r.dns = nil
	}
}

func (d *dnsReader) queued(data []byte, give func(nfnetlink.Verdict)) {
	p, _ := packet.Parse(data) // what is no packet is for no pod
	written, early := d.book.Read(p, time.Now())
	switch {
	case early:
		give(nfnetlink.Drop) // TCP sends it again
	case written == nil:
		give(nfnetlink.Accept)
	default:
		d.wake()
		go func() { // the queue's length bounds these
			select {
			case <-written:
			case <-time.After(longestHold):
			}
			give(nfnetlink.Accept)
		}()
	}
}

// openings returns what the pods' rules are to accept by name. See names.Book.Openings.
func (d *dnsReader) openings(
	view *policy.View, domains map[string][]policy.Domain,
) (openings map[policy.Opening]bool, written func()) {
	d.book.Follow(view.Locals(), domains)
	if !d.inherited {
		d.inherit(domains)
		d.inherited = true
	}
	return d.book.Openings(time.Now())
}

// inherit reads the openings in the kernel. One that it misses comes back with the pod's next query.
func (d *dnsReader) inherit(byLink map[string][]policy.Domain) {
	reader, err := nft.OpenReader()
	if err != nil {
		return
	}
	defer reader.Close()
	domains := slices.Concat(slices.Collect(maps.Values(byLink))...)
	slices.Sort(domains)
	for _, domain := range slices.Compact(domains) {
		for _, f := range nft.Families {
			elements, _ := reader.Elements(nft.Inet(owned.PolicyTable), domainSet(domain, f))
			for _, e := range elements {
				link, rest := e.Key[:min(len(e.Key), unix.IFNAMSIZ)], e.Key[min(len(e.Key), unix.IFNAMSIZ):]
				if addr, ok := netip.AddrFromSlice([]byte(rest)); ok {
					d.book.Inherit(policy.Opening{
						Link: strings.TrimRight(link, "\x00"), Domain: domain, Addr: addr,
					}, time.Now())
				}
			}
		}
	}
}

// divert makes the answers to the pods that have domains pass through the queue.
func (d *dnsReader) divert(domains map[string][]policy.Domain, others []netip.AddrPort) error {
	if len(domains) == 0 {
		d.writer.Close()
		return d.servers.Err()
	}
	if d.takeQueue != nil {
		if err := d.takeQueue(); err != nil {
			return err
		}
		d.takeQueue = nil
	}
	_, err := d.writer.Apply(dnsTable(slices.Collect(maps.Keys(domains)), append(d.servers.Servers(), others...)))
	if err != nil {
		return fmt.Errorf("it needs Linux 5.12 with nft_compat and xt_NFQUEUE: %w", err)
	}
	return d.servers.Err()
}
