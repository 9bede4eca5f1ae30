package hostfw

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/kernel/nft"
)

// Only a plain name goes into a command, so that none can carry shell or nft syntax.
var (
	plainName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	zoneChain = regexp.MustCompile(`^(?:filter_)?IN_([\w-]+)$`)
)

const (
	firewalld = "firewalld"
	ufw       = "ufw"
)

// owner names the program whose command changes the chain.
func (f finding) owner() string {
	entered := func(names ...string) bool {
		return slices.ContainsFunc(f.Visited, func(chain string) bool { return slices.Contains(names, chain) })
	}
	switch c := f.Chain; {
	case c.Table.Name == firewalld || c.IsIptables() && entered("INPUT_ZONES", "FORWARD_ZONES", "FORWARD_IN_ZONES"):
		return firewalld
	case c.IsIptables() && entered("ufw-user-input", "ufw-user-forward", "ufw6-user-input", "ufw6-user-forward"):
		return ufw
	case c.Legacy:
		return "legacy iptables"
	case c.IsIptables():
		return "iptables"
	default:
		return fmt.Sprintf("nftables table %s %q", familyName(c.Table.Family), c.Table.Name)
	}
}

func familyName(family uint8) string {
	return map[uint8]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}[family]
}

// advise makes one problem for each program that is in the way.
func (n *Node) advise(findings []finding) (problems []problem.Problem) {
	slices.SortStableFunc(findings, func(a, b finding) int { return int(a.need - b.need) })
	byOwner := map[string][]finding{}
	for _, f := range findings {
		byOwner[f.owner()] = append(byOwner[f.owner()], f)
	}
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		var what, commands []string
		for _, f := range byOwner[owner] {
			what = appendNew(what, [...]string{
				podTraffic: "forwarded pod traffic", podsToNode: "traffic from pods to this node",
				overlayPort:    fmt.Sprintf("UDP port %d of %s", n.Port, n.Overlay.Name),
				serviceTraffic: "connections that the Service proxy forwards",
			}[f.need])
			commands = appendNew(commands, n.commands(f, byOwner[owner])...)
		}
		remedy := "run this on the node, and add it to the rules loaded at boot: "
		switch {
		case len(commands) == 0:
			remedy = "accept it there"
		case owner == firewalld:
			commands = append(commands, "firewall-cmd --reload")
			fallthrough
		case owner == ufw:
			remedy = "run this on the node: "
		}
		problems = append(problems,
			problem.New(Blocked, "%s blocks %s; %s%s", owner, strings.Join(what, " and "), remedy,
				strings.Join(commands, "; ")))
	}
	return problems
}

func appendNew(list []string, more ...string) []string {
	for _, s := range more {
		if !slices.Contains(list, s) {
			list = append(list, s)
		}
	}
	return list
}

// phrases are a program's commands, as formats for a pod range or the port.
type phrases struct {
	from, to, port string
}

func (n *Node) commands(f finding, all []finding) (commands []string) {
	if f.need == serviceTraffic {
		return f.serviceCommands(all)
	}
	var say phrases
	switch c := f.Chain; {
	case f.owner() == firewalld:
		const cmd = "firewall-cmd --permanent "
		say = phrases{from: cmd + "--zone=trusted --add-source=%s", port: cmd + f.zone() + "--add-port=%d/udp"}
		if f.need == podTraffic { // from nodes, and from anywhere to a hostPort
			commands = []string{cmd + "--new-policy=podway", cmd + "--policy=podway --set-target=ACCEPT",
				cmd + "--policy=podway --add-ingress-zone=ANY", cmd + "--policy=podway --add-egress-zone=trusted"}
		}
	case f.owner() == ufw && f.need == podTraffic:
		say = phrases{from: "ufw route prepend allow from %s", to: "ufw route prepend allow to %s"}
	case f.owner() == ufw:
		say = phrases{from: "ufw prepend allow from %s", port: "ufw prepend allow %d/udp"}
	case c.IsIptables():
		cmd := f.iptablesCommand(all)
		say = phrases{cmd + " -s %s -j ACCEPT", cmd + " -d %s -j ACCEPT", cmd + " -p udp --dport %d -j ACCEPT"}
	case plainName.MatchString(c.Table.Name) && plainName.MatchString(c.Name):
		cmd, ip := fmt.Sprintf("nft insert rule %s %s %s ", familyName(c.Table.Family), c.Table.Name, c.Name),
			familyName(uint8(f.Family()))
		say = phrases{cmd + ip + " saddr %s accept", cmd + ip + " daddr %s accept", cmd + "udp dport %d accept"}
	default:
		return nil
	}
	if f.need == overlayPort {
		return []string{fmt.Sprintf(say.port, n.Port)}
	}
	for _, r := range n.podRanges(f.Family()) {
		commands = append(commands, fmt.Sprintf(say.from, r))
		if f.need == podTraffic && say.to != "" {
			commands = append(commands, fmt.Sprintf(say.to, r))
		}
	}
	return commands
}

// serviceCommands let through what has been sent on to an endpoint.
func (f finding) serviceCommands(all []finding) []string {
	switch c := f.Chain; {
	case f.owner() == firewalld: // which accepts such connections unless it is told not to
		return []string{"sed -i 's/^StrictForwardPorts=.*/StrictForwardPorts=no/' /etc/firewalld/firewalld.conf"}
	case f.owner() == ufw:
		file, chain := "/etc/ufw/before.rules", "ufw-before-forward"
		if f.Family() == nft.IPv6 {
			file, chain = "/etc/ufw/before6.rules", "ufw6-before-forward"
		}
		return []string{fmt.Sprintf("sed -i '/^:%s /a -A %[1]s -m conntrack --ctstate DNAT -j ACCEPT' %s && ufw reload",
			chain, file)}
	case c.IsIptables():
		return []string{f.iptablesCommand(all) + " -m conntrack --ctstate DNAT -j ACCEPT"}
	case plainName.MatchString(c.Table.Name) && plainName.MatchString(c.Name):
		return []string{fmt.Sprintf("nft insert rule %s %s %s ct status dnat accept",
			familyName(c.Table.Family), c.Table.Name, c.Name)}
	}
	return nil
}

// zone is the option for the firewalld zone that the packet came to.
func (f finding) zone() string {
	for _, chain := range f.Visited {
		if m := zoneChain.FindStringSubmatch(chain); m != nil && !strings.HasPrefix(m[1], "policy_") &&
			!strings.HasPrefix(m[1], "allow-host-ipv6") {
			return "--zone=" + m[1] + " "
		}
	}
	return ""
}

// iptablesCommand puts a rule as late as will do, so that kube-proxy's still come first.
func (f finding) iptablesCommand(all []finding) string {
	cmd, index := iptables.Program(f.Family()), -1
	if f.Chain.Legacy {
		cmd += "-legacy"
	}
	if f.Chain.Table.Name != ruleset.FilterTable {
		cmd += " -t " + f.Chain.Table.Name
	}
	for _, other := range all {
		if other.Chain.Table == f.Chain.Table && other.Chain.Name == f.Chain.Name && other.Index >= 0 &&
			(index < 0 || other.Index < index) {
			index = other.Index
		}
	}
	if index < 0 {
		return cmd + " -A " + f.Chain.Name
	}
	return fmt.Sprintf("%s -I %s %d", cmd, f.Chain.Name, index+1)
}
