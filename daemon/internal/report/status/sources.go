package status

import (
	"net/netip"
)

// Sources gathers what each feature has to say. Features add themselves before the first question.
type Sources struct {
	node  []func(*Node)
	peers []func([]Peer)
}

// AddNode adds a function that fills in its share of the node's state. It must be safe for concurrent use.
func (s *Sources) AddNode(describe func(*Node)) { s.node = append(s.node, describe) }

// AddPeers is AddNode for peers, whose names are set.
func (s *Sources) AddPeers(describe func([]Peer)) { s.peers = append(s.peers, describe) }

// Node asks every source.
func (s *Sources) Node() Node {
	node := Node{Ranges: []Range{}, Services: []ServiceRange{}, Peers: map[Path]int{}}
	for _, describe := range s.node {
		describe(&node)
	}
	return node
}

// Peers asks every source about the named peers.
func (s *Sources) Peers(names []string) []Peer {
	peers := make([]Peer, len(names))
	for i, name := range names {
		peers[i] = Peer{Name: name, Ranges: []PeerRange{}, Addresses: []netip.Addr{}}
	}
	for _, describe := range s.peers {
		describe(peers)
	}
	return peers
}
