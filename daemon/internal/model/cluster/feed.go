package cluster

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
)

// Feed carries changes from a source to routing. It is safe for concurrent
// use, and wakes its reader only for changes that matter to the plan.
type Feed struct {
	mu              sync.Mutex
	wake            func()
	nodes           map[string]*Node // nil until the first complete list
	changed         map[string]bool
	services        *Services
	servicesChanged bool
}

// NewFeed returns an empty feed.
func NewFeed() *Feed { return &Feed{wake: func() {}, changed: map[string]bool{}} }

// OnChange has the feed's one reader, which must not block, called after each change.
func (f *Feed) OnChange(wake func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wake = wake
}

// ReplaceNodes gives the complete list of nodes.
func (f *Feed) ReplaceNodes(nodes []*Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replaceNodes(nodes)
}

func (f *Feed) replaceNodes(nodes []*Node) {
	if f.nodes == nil {
		f.nodes = make(map[string]*Node, len(nodes))
		f.wake()
	}
	listed := make(map[string]bool, len(nodes))
	for _, n := range nodes {
		listed[n.Name] = true
		f.set(n.Name, n)
	}
	for name := range f.nodes {
		if !listed[name] {
			f.set(name, nil)
		}
	}
}

// SetNode replaces a node, or deletes it if n is nil. It follows ReplaceNodes.
func (f *Feed) SetNode(name string, n *Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.set(name, n)
}

func (f *Feed) set(name string, n *Node) {
	if f.nodes[name].Equal(n) {
		return
	}
	if n == nil {
		delete(f.nodes, name)
	} else {
		f.nodes[name] = n
	}
	f.changed[name] = true
	f.wake()
}

// SetServices gives all that is known of service ranges.
func (f *Feed) SetServices(s Services) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setServices(s)
}

func (f *Feed) setServices(s Services) {
	if !reflect.DeepEqual(f.services, &s) {
		f.services, f.servicesChanged = &s, true
		f.wake()
	}
}

// Replace gives the whole cluster in one step.
func (f *Feed) Replace(nodes []*Node, s Services) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replaceNodes(nodes)
	f.setServices(s)
}

// Changes is what happened since the last Drain.
type Changes struct {
	// Nodes were added, changed or deleted.
	Nodes []string
	// Broad says that the plan may differ for other nodes too.
	Broad bool
	// Inherited are the ranges that those nodes have inherited or given up. Each may lie inside any node's range.
	Inherited []netip.Prefix
}

// Drain brings a view, at first nil, up to date. It returns nil until the
// source has given both nodes and services.
func (f *Feed) Drain(v *View) (*View, Changes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.nodes == nil || f.services == nil {
		return nil, Changes{}
	}
	changes := Changes{Broad: f.servicesChanged}
	if v == nil {
		v = NewView(slices.Collect(maps.Values(f.nodes)))
	} else {
		for name := range f.changed {
			changes.Nodes = append(changes.Nodes, name)
			changes.Broad = changes.Broad || v.Entangled(v.Node(name))
			changes.Inherited = append(changes.Inherited, changedShare(v.Node(name), f.nodes[name])...)
			v.Set(name, f.nodes[name])
			changes.Broad = changes.Broad || v.Entangled(v.Node(name))
		}
	}
	v.Services = *f.services
	f.changed, f.servicesChanged = map[string]bool{}, false
	return v, changes
}
