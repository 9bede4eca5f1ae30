package nft

import (
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rate is a number of packets a second, after a first burst.
type Rate struct{ PerSecond, Burst uint32 }

// Below matches while the packets with the field's value keep to a rate. The
// set, which must be Dynamic, holds a meter for each value. If it is full, a new value does not match.
func (f Field) Below(set string, rate Rate) Rule { return f.meter(set, rate, false) }

// Above is like Below, for the packets that exceed the rate.
func (f Field) Above(set string, rate Rate) Rule { return f.meter(set, rate, true) }

func (f Field) meter(set string, rate Rate, over bool) Rule {
	refilled := time.Duration(1+rate.Burst/rate.PerSecond) * time.Second
	return f.then(&expr.Dynset{
		SrcRegKey: 1, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: refilled,
		Exprs: []expr.Any{&expr.Limit{
			Type: expr.LimitTypePkts, Rate: uint64(rate.PerSecond), Unit: expr.LimitTimeSecond, Burst: rate.Burst,
			Over: over,
		}},
	})
}

// Log sends the packet's first bytes, at once, to whoever listens to a group.
func Log(group uint16, prefix string, bytes uint32) Rule {
	const given = 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX | 1<<unix.NFTA_LOG_SNAPLEN |
		1<<unix.NFTA_LOG_QTHRESHOLD
	return Rule{&expr.Log{Key: given, Group: group, Data: []byte(prefix), Snaplen: bytes, QThreshold: 1}}
}
