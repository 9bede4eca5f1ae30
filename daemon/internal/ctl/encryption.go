package ctl

import (
	"fmt"

	"github.com/podway/podway/daemon/internal/report/status"
)

func encryptionOf(n status.Node) string {
	switch {
	case n.Encryption == nil:
		return "off"
	case n.Encryption.Permissive:
		return "permissive"
	default:
		return "wireguard"
	}
}

// showStep says which ways out of the permissive step are safe for one node.
func showStep(p *page, e *status.Encryption) {
	on := cell{good, "wireguard is safe for this node: every peer has answered through WireGuard"}
	if e.NotProved > 0 {
		on = cell{warning, fmt.Sprintf("wireguard is not safe yet: WireGuard has not reached %s; see "+
			"\"podwayctl peers\"",
			count(e.NotProved, "peer"))}
	}
	off := cell{good, "off is safe for this node: every peer accepts traffic in clear"}
	if e.OnlyEncrypted > 0 {
		off = cell{warning, "off is not safe yet: traffic in clear is dropped by " + count(e.OnlyEncrypted, "peer")}
	}
	p.cells(cell{plain, "Next step"}, on)
	p.cells(cell{plain, " "}, off)
}

// showClusterStep says the same for the whole cluster, while any node is in the permissive step.
func showClusterStep(p *page, answers []nodeAnswer) {
	var notProved, strict []string
	anyPermissive := false
	for _, answer := range answers {
		switch n := answer.Status; {
		case n == nil:
			notProved, strict = append(notProved, answer.Name), append(strict, answer.Name)
		case n.Encryption == nil:
			notProved = append(notProved, answer.Name)
		case !n.Encryption.Permissive:
			strict = append(strict, answer.Name)
		default:
			anyPermissive = true
			if n.Encryption.NotProved > 0 || !n.Ready {
				notProved = append(notProved, answer.Name)
			}
		}
	}
	if !anyPermissive {
		return
	}
	if len(notProved) == 0 {
		p.item(good, "Encryption: wireguard is safe", "Every node reaches every peer through WireGuard.")
	} else {
		p.item(warning, "Encryption: wireguard is not safe yet", "Wait for "+some(notProved)+" to reach every peer "+
			"through WireGuard. If that takes minutes, open its UDP port.")
	}
	if len(strict) == 0 {
		p.item(good, "Encryption: off is safe", "Every node accepts traffic in clear.")
	} else {
		p.item(warning, "Encryption: off is not safe yet", "Wait for "+some(strict)+" to be permissive.")
	}
}
