package session

import (
	"fmt"
	"net/netip"
)

// LocalTable is the routing table of a node's own addresses.
const LocalTable = 255

// Route is the kernel's choice for a packet that starts on the node.
type Route struct {
	// Error says why the kernel would not send it.
	Error string `json:"error,omitempty"`
	// Match is the route's destination, and Ours says that Podway made it.
	Match  netip.Prefix `json:"match,omitzero"`
	Ours   bool         `json:"ours"`
	Table  int          `json:"table,omitempty"`
	Link   string       `json:"link,omitempty"`
	Via    netip.Addr   `json:"via,omitzero"`
	Source netip.Addr   `json:"source,omitzero"`
}

func (r Route) String() string {
	if r.Error != "" {
		return "no route: " + r.Error
	}
	text := r.Match.String()
	if r.Via.IsValid() {
		text += " via " + r.Via.String()
	}
	return fmt.Sprintf("%s dev %s table %d", text, r.Link, r.Table)
}
