package enforce

import (
	"context"
	"errors"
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
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// longestHold is when an answer goes on although its addresses are not open: DNS must work all the same.
const longestHold = 2 * time.Second

// errNoClusterDNS is reported while a pod of the node has a rule with domainNames.
var errNoClusterDNS = errors.New("cluster DNS was not found, since no Service in kube-system has port 53 and the " +
	"name or the label k8s-app kube-dns or coredns; give the address that pods ask with --cluster-dns, or with the " +
	"chart's value networkPolicy.clusterDNS")

// dnsReader holds the answers of cluster DNS until the rules have their addresses. It writes those
// addresses itself, without a pass, so that an answer's wait does not grow with the node's pods.
// It exists only while a policy has domainNames. reconciler.writing guards all but book and learned.
type dnsReader struct {
	rules   *reconciler
	book    names.Book
	servers *policywatch.DNS
	writer  *nft.Writer
	// learned is raised when an answer waits for its addresses.
	learned wake.Signal
	stop    context.CancelFunc
	// takeQueue is nil once it has succeeded.
	takeQueue func() error
	// inherited says that the last daemon's openings are in the book.
	inherited bool
	// open is what the tables hold, or will hold once a pass has written them whole.
	open map[policy.Opening]bool
	// afterPass releases the answers whose addresses have to wait for such a pass.
	afterPass []func()
}

// followDNS starts or ends the reader, as the policies need it.
func (r *reconciler) followDNS(parent context.Context, wanted bool) {
	if !wanted {
		r.stopDNS()
	}
	if wanted && r.dns == nil {
		ctx, stop := context.WithCancel(parent)
		dns := &dnsReader{
			rules: r, servers: policywatch.WatchDNS(ctx, r.Node.API, r.runner.Wake),
			writer: nft.NewOwnedWriter(owned.PolicyDNSTable), learned: wake.New(), stop: stop,
			open: map[policy.Opening]bool{},
		}
		dns.takeQueue = func() error { return nfnetlink.ReadQueue(ctx, owned.DNSQueue, dns.queued) }
		r.dns = dns
		go dns.writeLearned(ctx)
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
	p, _ := packet.Parse(data) // a packet that cannot be read has no pod's address, and so passes
	written, early := d.book.Read(p, time.Now())
	switch {
	case early:
		give(nfnetlink.Drop) // TCP sends it again
	case written == nil:
		give(nfnetlink.Accept)
	default:
		d.learned.Raise()
		go func() { // the queue's length bounds these
			select {
			case <-written:
			case <-time.After(longestHold):
			}
			give(nfnetlink.Accept)
		}()
	}
}

func (d *dnsReader) writeLearned(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.learned:
		}
		d.rules.writing.Lock()
		if ctx.Err() == nil {
			d.writeChanges()
		}
		d.rules.writing.Unlock()
	}
}

// writeChanges puts what the book has opened and closed into the tables, and releases the answers that waited.
func (d *dnsReader) writeChanges() {
	changes, release := d.book.TakeChanges()
	var closed, opened []nft.Member
	for opening, open := range changes {
		if open {
			d.open[opening] = true
			opened = append(opened, openingMember(opening))
		} else {
			delete(d.open, opening)
			closed = append(closed, openingMember(opening))
		}
	}
	dryRunErr := d.rules.dryRunTable.changeOpenings(closed, opened)
	err := d.rules.table.changeOpenings(closed, opened)
	if err != nil || dryRunErr != nil {
		d.rules.runner.Wake()
	}
	if d.rules.table.known {
		release()
	} else {
		d.afterPass = append(d.afterPass, release)
	}
}

// openings is called by a pass before it writes the tables. It returns what they are to accept by
// name. The pass calls written at its end, also after a failure, since DNS must work all the same.
func (d *dnsReader) openings(
	view *policy.View, domains map[string][]policy.Domain,
) (openings map[policy.Opening]bool, written func()) {
	d.book.Follow(view.Locals(), domains, time.Now())
	if !d.inherited {
		d.inherit(domains)
		d.inherited = true
	}
	return d.open, func() {
		d.writeChanges()
		for _, release := range d.afterPass {
			release()
		}
		d.afterPass = nil
	}
}

// isOpen is safe for concurrent use, and also works without a reader.
func (d *dnsReader) isOpen(opening policy.Opening) bool { return d != nil && d.book.IsOpen(opening) }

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
					opening := policy.Opening{Link: strings.TrimRight(link, "\x00"), Domain: domain, Addr: addr}
					d.book.Inherit(opening, time.Now())
					if d.book.IsOpen(opening) {
						d.open[opening] = true
					}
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
	servers, missing := d.servers.Servers()
	_, err := d.writer.Apply(dnsTable(slices.Collect(maps.Keys(domains)), append(servers, others...)))
	if err != nil {
		return fmt.Errorf("it needs Linux 5.12 with nft_compat and xt_NFQUEUE: %w", err)
	}
	if missing && len(others) == 0 {
		return errNoClusterDNS
	}
	return d.servers.Err()
}
