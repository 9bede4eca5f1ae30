package isolate

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// logRate is for each pod and direction, so that a flood hides no other pod's drops.
var logRate = nft.Rate{PerSecond: 50, Burst: 200}

// loggedBytes holds the ports.
const loggedBytes = 128

// table returns the rules for the sandboxes. They work on any kernel, and the guards hold when they are flushed.
func table(sandboxes []sandbox, logged bool) nft.Table {
	const neighbourSolicitation, neighbourAdvertisement = "\x87", "\x88"
	links := nft.Set{Name: "pods", Key: []nftables.SetDatatype{nftables.TypeIFName}}
	for _, s := range sandboxes {
		links.Elements = append(links.Elements, nft.Element{Key: nft.Name(s.HostLink)})
	}
	t := nft.Table{Sets: []nft.Set{links}}

	podLink := [2]nft.Field{policy.Ingress: nft.OutName, policy.Egress: nft.InName}
	var refuse [2]nft.Rule
	for _, d := range policy.Directions {
		chain := nft.Chain{Name: "refuse-" + d.String()}
		if logged {
			meters := nft.Set{Name: "log-" + d.String(), Key: links.Key, Dynamic: true}
			t.Sets = append(t.Sets, meters)
			chain.Rules = append(chain.Rules, nft.Join(podLink[d].Below(meters.Name, logRate),
				nft.Log(owned.DropLogGroup, feature.IsolatedPrefix(d), loggedBytes),
				nft.Comment("for podwayctl drops")))
		}
		chain.Rules = append(chain.Rules, nft.Join(nft.Drop(), nft.Comment("podwayctl isolate has cut the pod off")))
		t.Chains = append(t.Chains, chain)
		refuse[d] = nft.Join(podLink[d].In(links.Name), nft.Goto(chain.Name))
	}

	base := func(name string, point nft.Point, rules ...nft.Rule) {
		hook := nft.FilterHook(point, owned.PriorityIsolate)
		t.Chains = append(t.Chains, nft.Chain{Name: name, Hook: hook, Rules: rules})
	}
	base("forward", nft.Forward, refuse[policy.Egress], refuse[policy.Ingress])
	base("input", nft.Input,
		nft.Join(nft.Reply(), nft.Accept(), nft.Comment("a pod may answer its node")),
		nft.Join(nft.IPv6.Match(), nft.L4Proto.Is(nft.Proto(unix.IPPROTO_ICMPV6)),
			nft.Payload(expr.PayloadBaseTransportHeader, 0, 1).Between(neighbourSolicitation, neighbourAdvertisement),
			nft.Accept(), nft.Comment("a pod must find its gateway")),
		refuse[policy.Egress])
	base("output", nft.Output,
		nft.Join(nft.Reply(), refuse[policy.Ingress], nft.Comment("the pod opened this connection to its node")))
	return t
}
