package host

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// readRules notes whether other programs have routing rules. Of those that come before
// Podway's, it asks the kernel whether they take packets from this node's addresses to a pod.
func readRules(nl *netlink.Handle, ranges []netip.Prefix, f *machine.Facts) error {
	for _, r := range ranges {
		family := netlink.FAMILY_V4
		if r.Addr().Is6() {
			family = netlink.FAMILY_V6
		}
		rules, err := nlsock.Retry(func() ([]netlink.Rule, error) { return nl.RuleList(family) })
		if err != nil {
			return fmt.Errorf("listing routing rules: %w", err)
		}
		pod := netipx.PrefixLastIP(r).Prev()
		for _, rule := range rules {
			f.HasOtherRules = f.HasOtherRules || rule.Protocol != owned.Protocol && rule.Protocol != unix.RTPROT_KERNEL
			early := rule.Protocol != owned.Protocol && rule.Priority <= owned.RulePods
			if !early || rule.Table == unix.RT_TABLE_MAIN || rule.Table == unix.RT_TABLE_LOCAL || rule.Table == 0 {
				continue
			}
			if captures(nl, rule, pod, []netip.Addr{owned.NodeAddr(r), f.V4, f.V6}) {
				f.CapturingRules = append(f.CapturingRules, describeRule(rule, r.Addr().Is6()))
			}
		}
	}
	return nil
}

func captures(nl *netlink.Handle, rule netlink.Rule, pod netip.Addr, sources []netip.Addr) bool {
	for _, source := range sources {
		if source.BitLen() != pod.BitLen() || rule.Src != nil && !rule.Invert && !rule.Src.Contains(source.AsSlice()) {
			continue
		}
		options := &netlink.RouteGetOptions{SrcAddr: source.AsSlice(), FIBMatch: true}
		routes, err := nl.RouteGetWithOptions(pod.AsSlice(), options)
		if err == nil && len(routes) > 0 && routes[0].Table == rule.Table {
			return true
		}
	}
	return false
}

func describeRule(rule netlink.Rule, v6 bool) machine.Rule {
	described := machine.Rule{Priority: max(rule.Priority, 0), Table: rule.Table, V6: v6}
	if rule.Src != nil {
		described.From, _ = netipx.FromStdIPNet(rule.Src)
	}
	return described
}
