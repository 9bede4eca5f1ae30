package services

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const (
	// A packet that was under way can store an old endpoint again, so a map is read until it was clean twice.
	cleanReadings, readingsApart = 2, 100 * time.Millisecond
	// clientsPerWrite is small, since one client that has expired meanwhile makes the kernel refuse the whole write.
	clientsPerWrite = 200
)

// clientSweeper is the part that ends the session affinity of clients whose endpoint has left. It is a part of its
// own, since its cost is that of the Service's clients, and no other Service should wait for it.
type clientSweeper struct {
	runner *reconcile.Runner
	proxy  *proxy
	table  *nft.Writer
	reader *nft.Reader
	// noted belongs to the proxy's goroutine, until the rules are written.
	noted []stickyPort

	mu sync.Mutex
	// due has how many more clean readings each port needs.
	due map[stickyPort]int
}

// stickyPort names one map of clients.
type stickyPort struct {
	service    model.Ref
	family     nft.Family
	choice     string
	targetPort uint16
}

func stickyPorts(share model.Share) map[stickyPort]*model.Choice {
	ports, seen := map[stickyPort]*model.Choice{}, map[*model.Choice]bool{}
	for _, r := range share.Routes {
		if r.Service.Affinity == 0 {
			continue
		}
		for _, choice := range r.Choices() {
			if seen[choice] {
				continue
			}
			seen[choice] = true
			for _, port := range choice.TargetPorts() {
				ports[stickyPort{r.Service.Ref, nft.FamilyOf(r.Addr), choice.ID, port}] = choice
			}
		}
	}
	return ports
}

// noteChange notes the ports that have lost an endpoint.
func (c *clientSweeper) noteChange(before, after model.Share) {
	old := stickyPorts(before)
	for port, choice := range stickyPorts(after) {
		if earlier := old[port]; earlier != nil && !choice.KeepsAllOf(earlier) {
			c.noted = append(c.noted, port)
		}
	}
}

// noteAll is for when it is not known what the kernel held.
func (c *clientSweeper) noteAll(all model.Share) {
	c.noted = slices.Collect(maps.Keys(stickyPorts(all)))
}

// start has the noted ports read. The rules must be written, or a client could return to its endpoint.
func (c *clientSweeper) start() {
	if len(c.noted) == 0 {
		return
	}
	for _, port := range c.noted {
		c.schedule(port, cleanReadings)
	}
	c.noted = nil
	c.runner.Wake()
}

func (c *clientSweeper) schedule(port stickyPort, readings int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.due == nil {
		c.due = map[stickyPort]int{}
	}
	c.due[port] = max(c.due[port], readings)
}

func (c *clientSweeper) Sync(context.Context, bool) (result reconcile.Result, err error) {
	c.mu.Lock()
	due := c.due
	c.due = nil
	c.mu.Unlock()
	for port, readings := range due {
		clean, sweepErr := c.sweep(port)
		err = errors.Join(err, sweepErr)
		readings--
		if !clean {
			readings = cleanReadings
		}
		if readings > 0 {
			c.schedule(port, readings)
			result.Again = readingsApart
		}
	}
	return result, err
}

// sweep deletes the port's clients whose endpoint has left, and reports whether there were none.
func (c *clientSweeper) sweep(port stickyPort) (clean bool, err error) {
	if c.reader == nil {
		if c.reader, err = nft.OpenReader(); err != nil {
			return false, err
		}
	}
	set := clientsMap(port.family, port.choice, port.targetPort)
	clients, err := c.reader.Elements(nft.Inet(owned.ServicesTable), set.Name)
	if err != nil {
		c.reader.Close()
		c.reader = nil
		return false, err
	}
	if len(clients) == 0 {
		return true, nil
	}
	// The endpoints are looked up after the clients, so that they include any that a client has just been given.
	current := map[string]bool{}
	for _, endpoint := range c.endpointsOf(port) {
		if endpoint.Port() == port.targetPort {
			current[nft.Addr(endpoint.Addr())] = true
		}
	}
	var stale []nft.Element
	for _, client := range clients {
		if !current[client.Value] {
			stale = append(stale, client.Element)
		}
	}
	for some := range slices.Chunk(stale, clientsPerWrite) {
		filled := set
		filled.Elements = some
		_, err := c.table.Patch(nft.Table{Sets: []nft.Set{filled}}, nft.Table{Sets: []nft.Set{set}})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return false, err
		}
	}
	return len(stale) == 0, nil
}

func (c *clientSweeper) endpointsOf(port stickyPort) (endpoints []netip.AddrPort) {
	c.proxy.read(func(routes *model.Proxy) {
		for _, r := range routes.RoutesOf(port.service) {
			for _, choice := range r.Choices() {
				if choice.ID == port.choice {
					endpoints = choice.Endpoints()
					return
				}
			}
		}
	})
	return endpoints
}
