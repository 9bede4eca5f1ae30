package route

import (
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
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
	conn rtnl.Conn

	// mu guards what the watcher compares events with.
	mu    sync.Mutex
	want  wanted
	links Links
}

// Links are the indexes of the links that routes depend on; 0 if absent.
type Links struct{ Uplink, Tunnel, WireGuard int32 }

// Open returns the routing state of the calling thread's network namespace.
func Open() (*Kernel, error) {
	conn, err := rtnl.Open()
	if err != nil {
		return nil, err
	}
	return &Kernel{conn: conn}, nil
}

// Close leaves the kernel as it is.
func (k *Kernel) Close() { k.conn.Close() }

// Apply makes the kernel hold the union of the states, and nothing else of
// Podway's. It goes through the states twice, and keeps none of them.
func (k *Kernel) Apply(links Links, states iter.Seq[State]) (Outcome, error) {
	want := wanted{}
	for s := range states {
		want.add(s)
	}
	k.mu.Lock()
	k.want, k.links = want, links
	k.mu.Unlock()
	c := newComparison(want)
	if err := k.observe(c, links.Tunnel); err != nil {
		return Outcome{}, err
	}
	for s := range states {
		c.collect(s)
	}
	return k.commit(c.add, c.remove), nil
}

// Update replaces one state by another without reading the kernel. It follows an Apply.
func (k *Kernel) Update(old, next State) Outcome {
	c := newComparison(wanted{})
	c.want.add(next)
	c.observeAll(old)
	c.collect(next)
	k.mu.Lock()
	k.want.remove(c.remove)
	k.want.add(c.add)
	k.mu.Unlock()
	return k.commit(c.add, c.remove)
}

// commit adds before it removes, and each thing before what leads to it, so
// that no packet is lost on the way.
func (k *Kernel) commit(add, remove State) (out Outcome) {
	perform(k.conn, &out, add.Neighbours, rtnl.Replace)
	perform(k.conn, &out, add.Routes, rtnl.Replace)
	perform(k.conn, &out, add.Rules, rtnl.Replace)
	perform(k.conn, &out, remove.Rules, rtnl.Delete)
	perform(k.conn, &out, remove.Routes, rtnl.Delete)
	perform(k.conn, &out, remove.Neighbours, rtnl.Delete)
	return out
}

func perform[T object](conn rtnl.Conn, out *Outcome, objects []T, verb rtnl.Verb) {
	out.Writes += len(objects)
	if out.First == "" && len(objects) > 0 {
		out.First = objects[0].String()
	}
	for o, err := range nlsock.Write(conn.Socket, objects, func(o T, b nlsock.Attributes) nlsock.Message {
		return o.message(verb, b)
	}) {
		out.Writes--
		if verb != rtnl.Delete {
			out.Refused = append(out.Refused, fmt.Errorf("adding the %s: %w", o, err))
		} else if !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
			out.Refused = append(out.Refused, fmt.Errorf("deleting the %s: %w", o, err))
		}
	}
}

// Add joins another state to this one.
func (s *State) Add(other State) {
	s.Routes = append(s.Routes, other.Routes...)
	s.Neighbours = append(s.Neighbours, other.Neighbours...)
	s.Rules = append(s.Rules, other.Rules...)
}
