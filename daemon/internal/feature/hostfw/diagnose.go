package hostfw

import (
	"slices"

	"github.com/podway/podway/daemon/internal/feature/hostfw/accept"
	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/daemon/internal/feature/hostfw/simulate"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/kernel/nft"
)

// diagnoser finds the chains that drop sample packets.
type diagnoser struct {
	// listed are the base chains of nftables, as last listed.
	listed []*ruleset.BaseChain
	// last is the latest diagnosis.
	last []problem.Problem
}

// confirms takes a diagnosis, and reports whether the one before was the same.
// Firewall managers reload one family and one chain at a time, and a reading in
// between gives a command that does half the job, or blames the wrong program.
func (d *diagnoser) confirms(problems []problem.Problem) bool {
	same := slices.Equal(problems, d.last)
	d.last = problems
	return same
}

// finding is a base chain that drops a sample.
type finding struct {
	sample
	simulate.Block
}

// diagnose lists the base chains anew only if told to. With acceptsWork, it
// takes for granted the accept rules that may be about to be written.
func (d *diagnoser) diagnose(n *Node, relist, acceptsWork bool) ([]problem.Problem, error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	reading := ruleset.NewReading(reader)
	if relist {
		all, err := reading.List()
		if err != nil {
			return nil, err
		}
		d.listed = slices.DeleteFunc(all, func(c *ruleset.BaseChain) bool { return harmless(c.Table.Name) })
	}
	chains, err := reading.InForce(d.listed)
	if err != nil {
		return nil, err
	}
	for _, c := range chains {
		if acceptsWork && c.Hook == nft.Forward && accept.Opens(c) {
			c.PolicyDrops = false
		}
	}
	var findings []finding
	for _, s := range n.samples() {
		for _, block := range simulate.Send(&s.Packet, chains) {
			findings = append(findings, finding{s, block})
		}
	}
	return n.advise(findings), reading.Err()
}
