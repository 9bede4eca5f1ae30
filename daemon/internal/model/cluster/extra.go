package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// MostExtraRanges is how many ranges a Node may list, and how many more it may announce.
const MostExtraRanges = 64

// ExtraRange is a pod range of a node beside its podCIDRs.
type ExtraRange struct {
	Prefix netip.Prefix
	// Listed says that it is in the Node's annotation, and Served that it is in the
	// node's announcement. One that is only served still has pods, and gets no more.
	Listed, Served bool
}

// ParseExtraRanges reads a list with commas. It returns the good entries beside the error about any bad ones.
func ParseExtraRanges(text string) (ranges []netip.Prefix, err error) {
	for entry := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		if len(ranges) == MostExtraRanges {
			err = fmt.Errorf("only the first %d ranges count", MostExtraRanges)
			break
		}
		r, parseErr := ParseCIDR(entry)
		if parseErr != nil && err == nil {
			err = parseErr
		}
		if parseErr == nil && !slices.Contains(ranges, r) {
			ranges = append(ranges, r)
		}
	}
	if err != nil {
		return ranges, fmt.Errorf("in %.200q, %w", text, err)
	}
	return ranges, nil
}

// SetExtraRanges joins what is listed with what the node has announced. It is for making a Node.
func (n *Node) SetExtraRanges(listed []netip.Prefix) {
	var served []netip.Prefix
	if n.Announcement != nil {
		served = n.Announcement.ExtraRanges[:min(len(n.Announcement.ExtraRanges), 2*MostExtraRanges)]
	}
	for _, r := range slices.Concat(listed, served) {
		_, known := n.Extra(r)
		if known || slices.Contains(n.Ranges, r) || !r.IsValid() || r != r.Masked() || r.Addr().Is4In6() {
			continue
		}
		n.ExtraRanges = append(n.ExtraRanges, ExtraRange{r, slices.Contains(listed, r), slices.Contains(served, r)})
	}
}

// Extra finds one of the node's extra ranges.
func (n *Node) Extra(r netip.Prefix) (ExtraRange, bool) {
	if i := slices.IndexFunc(n.ExtraRanges, func(e ExtraRange) bool { return e.Prefix == r }); i >= 0 {
		return n.ExtraRanges[i], true
	}
	return ExtraRange{Prefix: r}, false
}

// AllRanges returns the podCIDRs, and then the extra ranges.
func (n *Node) AllRanges() []netip.Prefix {
	all := slices.Clip(n.Ranges)
	for _, e := range n.ExtraRanges {
		all = append(all, e.Prefix)
	}
	return all
}

// ListedRanges counts the extra ranges of a family that are in the annotation.
func (n *Node) ListedRanges(v6 bool) (count int) {
	for _, e := range n.ExtraRanges {
		if e.Listed && e.Prefix.Addr().Is6() == v6 {
			count++
		}
	}
	return count
}

// Demand is how a node asks the controller for ranges, and offers them back.
type Demand struct {
	// WantsIPv4 and WantsIPv6 are set while addresses run short, to the number of extra ranges that the node wants
	// to have listed. So a request that has been granted is never granted again.
	WantsIPv4 int `json:"wantsIPv4,omitempty"`
	WantsIPv6 int `json:"wantsIPv6,omitempty"`
	// Spare are extra ranges that are empty, and that the node can do without.
	Spare []netip.Prefix `json:"spare,omitempty"`
}

// Wants returns WantsIPv4 or WantsIPv6.
func (d Demand) Wants(v6 bool) int {
	if v6 {
		return d.WantsIPv6
	}
	return d.WantsIPv4
}
