package iptables

import "github.com/podway/podway/internal/kernel/nft"

// State is one of the states of iptables' conntrack match.
type State uint16

// The states of a connection whose source or destination was translated.
const (
	StateSNAT State = 1 << 6
	StateDNAT State = 1 << 7
)

// InState is "-m conntrack --ctstate STATE".
func InState(state State) nft.Rule {
	const size, flagsAt, statesAt, byState = 164, 146, 150, 1 // struct xt_conntrack_mtinfo3
	info := make([]byte, size)
	native.PutUint16(info[flagsAt:], byState)
	native.PutUint16(info[statesAt:], uint16(state))
	return match("conntrack", 3, size, info)
}
