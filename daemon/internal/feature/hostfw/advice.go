package hostfw

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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

func iptables(f nft.Family) string {
	if f == nft.IPv6 {
		return "ip6tables"
	}
	return "iptables"
}

func (b *baseChain) isIptables() bool {
	h, ok := builtIn[b.name]
	return ok && h == b.hook && b.table.family != unix.NFPROTO_INET &&
		slices.Contains([]string{filterTable, "mangle", "security"}, b.table.name)
}

// owner names the program whose command changes the chain.
func (f finding) owner() string {
	entered := func(names ...string) bool {
		return slices.ContainsFunc(f.visited, func(chain string) bool { return slices.Contains(names, chain) })
	}
	switch c := f.chain; {
	case c.table.name == firewalld || c.isIptables() && entered("INPUT_ZONES", "FORWARD_ZONES", "FORWARD_IN_ZONES"):
		return firewalld
	case c.isIptables() && entered("ufw-user-input", "ufw-user-forward", "ufw6-user-input", "ufw6-user-forward"):
		return ufw
	case c.legacy:
		return "legacy iptables"
	case c.isIptables():
		return "iptables"
	default:
		return fmt.Sprintf("nftables table %s %q", familyName(c.table.family), c.table.name)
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
				overlayPort: fmt.Sprintf("UDP port %d of %s", n.Port, n.Overlay.Name),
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
	var say phrases
	switch c := f.chain; {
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
	case c.isIptables():
		cmd := f.iptablesCommand(all)
		say = phrases{cmd + " -s %s -j ACCEPT", cmd + " -d %s -j ACCEPT", cmd + " -p udp --dport %d -j ACCEPT"}
	case plainName.MatchString(c.table.name) && plainName.MatchString(c.name):
		cmd, ip := fmt.Sprintf("nft insert rule %s %s %s ", familyName(c.table.family), c.table.name, c.name),
			familyName(uint8(f.family()))
		say = phrases{cmd + ip + " saddr %s accept", cmd + ip + " daddr %s accept", cmd + "udp dport %d accept"}
	default:
		return nil
	}
	if f.need == overlayPort {
		return []string{fmt.Sprintf(say.port, n.Port)}
	}
	for _, r := range n.podRanges(f.family()) {
		if commands = append(commands, fmt.Sprintf(say.from, r)); f.need == podTraffic && say.to != "" {
			commands = append(commands, fmt.Sprintf(say.to, r))
		}
	}
	return commands
}

// zone is the option for the firewalld zone that the packet came to.
func (f finding) zone() string {
	for _, chain := range f.visited {
		if m := zoneChain.FindStringSubmatch(chain); m != nil && !strings.HasPrefix(m[1], "policy_") &&
			!strings.HasPrefix(m[1], "allow-host-ipv6") {
			return "--zone=" + m[1] + " "
		}
	}
	return ""
}

// iptablesCommand puts a rule as late as will do, so that kube-proxy's still come first.
func (f finding) iptablesCommand(all []finding) string {
	cmd, index := iptables(f.family()), -1
	if f.chain.legacy {
		cmd += "-legacy"
	}
	if f.chain.table.name != filterTable {
		cmd += " -t " + f.chain.table.name
	}
	for _, other := range all {
		if other.chain.table == f.chain.table && other.chain.name == f.chain.name && other.index >= 0 &&
			(index < 0 || other.index < index) {
			index = other.index
		}
	}
	if index < 0 {
		return cmd + " -A " + f.chain.name
	}
	return fmt.Sprintf("%s -I %s %d", cmd, f.chain.name, index+1)
}
