package route

import (
	"fmt"
	"hash/maphash"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
)

// object is a Route, a Neighbour or a Rule.
type object interface {
	fmt.Stringer
	message(verb rtnl.Verb, b nlsock.Attributes) nlsock.Message
	// hashes returns one of what makes the kernel replace an object, and one of all of it.
	hashes() (key, whole hash)
}

// A hash stands in for an object, at a tenth of its size. It has 64 bits and
// a seed that nobody knows, so two do not collide.
type hash uint64

var seed = maphash.MakeSeed()

func hashOf[T comparable](value T) hash { return hash(maphash.Comparable(seed, value)) }

// wanted maps each wanted object's key to the whole of it.
type wanted map[hash]hash

func (s State) each(f func(key, whole hash)) {
	for _, r := range s.Routes {
		f(r.hashes())
	}
	for _, n := range s.Neighbours {
		f(n.hashes())
	}
	for _, r := range s.Rules {
		f(r.hashes())
	}
}

func (w wanted) add(s State)    { s.each(func(key, whole hash) { w[key] = whole }) }
func (w wanted) remove(s State) { s.each(func(key, _ hash) { delete(w, key) }) }

// comparison finds what to add and remove. It is shown what is there, and then what is wanted.
type comparison struct {
	want        wanted
	settled     map[hash]bool
	add, remove State
}

func newComparison(want wanted) *comparison { return &comparison{want: want, settled: map[hash]bool{}} }

func observe[T object](c *comparison, remove *[]T, o T) {
	key, whole := o.hashes()
	want, ok := c.want[key]
	if !ok && !c.settled[key] {
		*remove = append(*remove, o)
	}
	if !ok || want == whole {
		c.settled[key] = true
	}
}

func (c *comparison) observeAll(s State) {
	for _, r := range s.Routes {
		observe(c, &c.remove.Routes, r)
	}
	for _, n := range s.Neighbours {
		observe(c, &c.remove.Neighbours, n)
	}
}

func (c *comparison) collect(s State) {
	c.add.Routes = unsettled(c, c.add.Routes, s.Routes)
	c.add.Neighbours = unsettled(c, c.add.Neighbours, s.Neighbours)
	c.add.Rules = unsettled(c, c.add.Rules, s.Rules)
}

func unsettled[T object](c *comparison, add, objects []T) []T {
	for _, o := range objects {
		if key, whole := o.hashes(); !c.settled[key] && c.want[key] == whole {
			add, c.settled[key] = append(add, o), true
		}
	}
	return add
}
