package agent

import (
	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/feature/announce"
	"github.com/podway/podway/daemon/internal/feature/bgp"
	"github.com/podway/podway/daemon/internal/feature/drops"
	"github.com/podway/podway/daemon/internal/feature/enforce"
	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/feature/flannel"
	"github.com/podway/podway/daemon/internal/feature/health"
	"github.com/podway/podway/daemon/internal/feature/hostfw"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/feature/pods"
	"github.com/podway/podway/daemon/internal/feature/ranges"
	"github.com/podway/podway/daemon/internal/feature/routing"
	"github.com/podway/podway/daemon/internal/feature/services"
	"github.com/podway/podway/daemon/internal/feature/wireguard"
)

// Features returns every feature, in the order in which they start. They are
// removed in the opposite order: the conflist, then the pods' links, and only
// then the rules that keep pods isolated and their traffic encrypted.
func Features() []feature.Feature {
	return []feature.Feature{
		&flannel.Feature{},
		&services.Feature{},
		hostfw.Feature{},
		&enforce.Feature{},
		drops.Feature{},
		&bgp.Feature{},
		&routing.Feature{},
		wireguard.Feature{},
		&fastpath.Feature{},
		health.Feature{},
		announce.Feature{},
		ranges.Feature{},
		pods.Feature{},
		&install.Feature{},
	}
}
