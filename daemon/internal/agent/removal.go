package agent

import (
	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/announce"
	"github.com/podway/podway/daemon/internal/feature/bgp"
	"github.com/podway/podway/daemon/internal/feature/disconnect"
	"github.com/podway/podway/daemon/internal/feature/egress"
	"github.com/podway/podway/daemon/internal/feature/enforce"
	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/feature/flows"
	"github.com/podway/podway/daemon/internal/feature/hostfw"
	"github.com/podway/podway/daemon/internal/feature/isolate"
	"github.com/podway/podway/daemon/internal/feature/pods"
	"github.com/podway/podway/daemon/internal/feature/ranges"
	"github.com/podway/podway/daemon/internal/feature/routing"
	"github.com/podway/podway/daemon/internal/feature/services"
	"github.com/podway/podway/daemon/internal/feature/takeover"
	"github.com/podway/podway/daemon/internal/feature/wireguard"
)

// Removals returns what takes each feature off a node, in the order to run them. It follows install.Remove, so the
// runtime adds no pod meanwhile. The pods' links go first, and only then the rules that keep pods isolated and their
// traffic encrypted.
func Removals() []feature.Removal {
	return []feature.Removal{
		pods.Remove,
		ranges.Remove,
		announce.Remove,
		egress.Remove,
		fastpath.Remove,
		flows.Remove,
		wireguard.Remove,
		routing.Remove,
		bgp.Remove,
		disconnect.Remove,
		isolate.Remove,
		enforce.Remove,
		hostfw.Remove,
		services.Remove,
		takeover.Remove,
	}
}
