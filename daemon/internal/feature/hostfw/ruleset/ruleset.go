// Package ruleset reads other programs' firewall rules, from nftables and from
// legacy iptables, into one list of steps for each rule. It writes nothing.
package ruleset

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// The names that iptables gives to its filter table, and to its chains for arriving packets.
const (
	FilterTable  = "filter"
	InputChain   = "INPUT"
	ForwardChain = "FORWARD"
)

var builtIn = map[string]nft.Point{InputChain: nft.Input, ForwardChain: nft.Forward}

// Rule is what a rule does, in order. It ends at the first step that does not match, or at a Verdict.
type Rule []Step

// Table gives the rules of a chain.
type Table interface{ Chain(name string) []Rule }

// BaseChain is a filter chain with a hook.
type BaseChain struct {
	Table       nft.TableID
	Name        string
	Hook        nft.Point
	Priority    int32
	PolicyDrops bool
	Legacy      bool
	// Rules is set by Reading.InForce.
	Rules Table
}

// IsIptables reports whether the chain is one that iptables made, with either back end.
func (b *BaseChain) IsIptables() bool {
	hook, ok := builtIn[b.Name]
	return ok && hook == b.Hook && b.Table.Family != unix.NFPROTO_INET &&
		slices.Contains([]string{FilterTable, "mangle", "security"}, b.Table.Name)
}
