package route

import (
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/nlattr"
	"github.com/podway/podway/internal/owned"
)

// State is some of what the kernel should hold.
type State struct {
	Routes     []Route
	Neighbours []Neighbour
	Rules      []Rule
}

// Outcome is what a pass had to do.
type Outcome struct {
	// Writes counts the objects that were added, replaced or deleted, and First names one.
	Writes int
	First  string
	// Refused holds an error for each object that the kernel would not take.
	Refused []error
}

// Kernel writes routing state. Its methods are for one goroutine.
type Kernel struct {
	socket *socket

	// mu guards what the watcher compares events with.
	mu         sync.Mutex
	routes     map[routeKey]Route
	neighbours map[Neighbour]Neighbour
	links      Links
}

// Links are the indexes of the links that routes depend on; 0 if absent.
type Links struct{ Underlay, Tunnel, WireGuard int32 }

// Open returns the routing state of the calling thread's network namespace.
func Open() (*Kernel, error) {
	s, err := openSocket()
	if err != nil {
		return nil, fmt.Errorf("opening a routing socket (Linux 4.20 or later is needed): %w", err)
	}
	return &Kernel{socket: s}, nil
}

// Close leaves the kernel as it is.
func (k *Kernel) Close() { _ = unix.Close(k.socket.fd) }

type object[K comparable] interface {
	comparable
	message
	fmt.Stringer
	key() K
}

// change is the difference between what is and what should be.
type change[T any] struct{ add, remove []T }

func index[K comparable, T object[K]](into map[K]T, objects []T) map[K]T {
	for _, o := range objects {
		into[o.key()] = o
	}
	return into
}

func diff[K comparable, T object[K]](have []T, want map[K]T) (c change[T]) {
	right := make(map[K]bool, len(have))
	for _, o := range have {
		if wanted, ok := want[o.key()]; !ok {
			c.remove = append(c.remove, o)
		} else if wanted == o {
			right[o.key()] = true
		}
	}
	c.add = make([]T, 0, len(want)-len(right))
	for key, o := range want {
		if !right[key] {
			c.add = append(c.add, o)
		}
	}
	return c
}

// Apply makes the kernel hold the union of the states, and nothing else of Podway's.
func (k *Kernel) Apply(links Links, states iter.Seq[State]) (Outcome, error) {
	routes, neighbours, rules := map[routeKey]Route{}, map[Neighbour]Neighbour{}, map[Rule]Rule{}
	for s := range states {
		index(routes, s.Routes)
		index(neighbours, s.Neighbours)
		index(rules, s.Rules)
	}
	k.mu.Lock()
	k.routes, k.neighbours, k.links = routes, neighbours, links
	k.mu.Unlock()
	have, err := k.Read(links.Tunnel)
	if err != nil {
		return Outcome{}, err
	}
	return k.commit(diff(have.Routes, routes), diff(have.Neighbours, neighbours), diff(have.Rules, rules)), nil
}

// Update replaces one state by another without reading the kernel. It follows
// an Apply, and leaves rules alone.
func (k *Kernel) Update(old, next State) Outcome {
	routes := diff(old.Routes, index(map[routeKey]Route{}, next.Routes))
	neighbours := diff(old.Neighbours, index(map[Neighbour]Neighbour{}, next.Neighbours))
	k.mu.Lock()
	remember(k.routes, routes)
	remember(k.neighbours, neighbours)
	k.mu.Unlock()
	return k.commit(routes, neighbours, change[Rule]{})
}

func remember[K comparable, T object[K]](want map[K]T, c change[T]) {
	for _, o := range c.remove {
		delete(want, o.key())
	}
	index(want, c.add)
}

// commit adds before it removes, and each thing before what leads to it, so
// that no packet is lost on the way.
func (k *Kernel) commit(routes change[Route], neighbours change[Neighbour], rules change[Rule]) (out Outcome) {
	perform(k.socket, &out, neighbours.add, true)
	perform(k.socket, &out, routes.add, true)
	perform(k.socket, &out, rules.add, true)
	perform(k.socket, &out, rules.remove, false)
	perform(k.socket, &out, routes.remove, false)
	perform(k.socket, &out, neighbours.remove, false)
	return out
}

func perform[K comparable, T object[K]](s *socket, out *Outcome, objects []T, add bool) {
	if out.Writes += len(objects); out.First == "" && len(objects) > 0 {
		out.First = objects[0].String()
	}
	for o, err := range write(s, objects, add) {
		out.Writes--
		if add {
			out.Refused = append(out.Refused, fmt.Errorf("adding the %s: %w", o, err))
		} else if !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
			out.Refused = append(out.Refused, fmt.Errorf("deleting the %s: %w", o, err))
		}
	}
}

// Read returns what the kernel holds of Podway's, given the tunnel's index or 0.
func (k *Kernel) Read(tunnel int32) (s State, err error) {
	for _, af := range []byte{unix.AF_INET, unix.AF_INET6} {
		header := make(nlattr.Run, unix.SizeofRtMsg) // a struct fib_rule_hdr has the same size
		header[0] = af
		err = errors.Join(err, collect(k.socket, &s.Rules, unix.RTM_GETRULE, header, func(m []byte) (Rule, bool) {
			r, ours := parseRule(m)
			return r, ours && m[0] == af
		}))
		header[5] = owned.Protocol
		err = errors.Join(err, collect(k.socket, &s.Routes, unix.RTM_GETROUTE, header, func(m []byte) (Route, bool) {
			r, ours := parseRoute(m)
			return r, ours && m[0] == af && !r.toPod()
		}))
	}
	if tunnel != 0 {
		for _, af := range []byte{unix.AF_UNSPEC, unix.AF_BRIDGE} {
			request := appendNdmsg(nil, af, 0, 0, 0).AddUint32(unix.NDA_IFINDEX, uint32(tunnel))
			err = errors.Join(err, collect(k.socket, &s.Neighbours, unix.RTM_GETNEIGH, request, func(m []byte) (Neighbour, bool) {
				n, permanent := parseNeighbour(m)
				return n, permanent && n.Link == tunnel && n.Addr.IsValid()
			}))
		}
	}
	if err != nil {
		return State{}, fmt.Errorf("reading the routing state: %w", err)
	}
	return s, nil
}

func collect[T any](s *socket, into *[]T, kind uint16, request nlattr.Run, parse func([]byte) (T, bool)) error {
	before := len(*into)
	err := s.dump(kind, request, func() { *into = (*into)[:before] }, func(m []byte) {
		if o, ok := parse(m); ok {
			*into = append(*into, o)
		}
	})
	if errors.Is(err, unix.EAFNOSUPPORT) { // a kernel without IPv6
		return nil
	}
	return err
}

// Add joins another state to this one.
func (s *State) Add(other State) {
	s.Routes, s.Neighbours, s.Rules = append(s.Routes, other.Routes...), append(s.Neighbours, other.Neighbours...), append(s.Rules, other.Rules...)
}
