package cluster

import (
	"fmt"
	"net/netip"
	"path"
	"strings"
)

// Uplinks chooses the link that joins the nodes. The first entry that fits a link with an address counts.
type Uplinks []Uplink

// Uplink is a link's name or a pattern for it, or else a range that one of the link's addresses is in.
type Uplink struct {
	Pattern string
	Range   netip.Prefix
}

// ParseUplinks reads a list with commas.
func ParseUplinks(text string) (Uplinks, error) {
	var uplinks Uplinks
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		if strings.Contains(entry, "/") { // no link's name has one
			r, err := ParseCIDR(entry)
			if !r.IsValid() {
				return nil, err
			}
			uplinks = append(uplinks, Uplink{Range: r})
			continue
		}
		if _, err := path.Match(entry, ""); err != nil || strings.ContainsAny(entry, " \t\n") {
			return nil, fmt.Errorf("%.80q is not a link's name, a pattern such as en*, or a range", entry)
		}
		uplinks = append(uplinks, Uplink{Pattern: entry})
	}
	return uplinks, nil
}

// Matches reports whether the entry fits one address of a link.
func (u Uplink) Matches(link string, addr netip.Addr) bool {
	if u.Range.IsValid() {
		return u.Range.Contains(addr)
	}
	matches, _ := path.Match(u.Pattern, link)
	return matches
}

// Set and Type make it a flag's value.
func (u *Uplinks) Set(text string) (err error) {
	*u, err = ParseUplinks(text)
	return err
}

// Type names the value in the help text.
func (Uplinks) Type() string { return "LIST" }

func (u Uplinks) String() string {
	entries := make([]string, len(u))
	for i, one := range u {
		entries[i] = one.Pattern
		if one.Range.IsValid() {
			entries[i] = one.Range.String()
		}
	}
	return strings.Join(entries, ",")
}
