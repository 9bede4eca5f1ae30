package announce

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

// reliance is the settings that Services rely on. It is kept in the data folder, so that a daemon can tell when an
// upgrade has lost them.
type reliance struct {
	// Ranges is the value of --load-balancer-cidr. It is empty while no Service has an address.
	Ranges string `json:"ranges"`
	// BGP says that this node has announced an address that it cannot answer for on a LAN.
	BGP bool `json:"bgp"`
}

func relianceFile(dataDir string) statefile.File[reliance] {
	return statefile.File[reliance]{Path: filepath.Join(dataDir, owned.BalancerFile), Version: 1, Mode: 0o644}
}

// Recall puts back the ranges that an upgrade has lost while Services have addresses from them.
func (s *Settings) Recall(dataDir string) error {
	if s.release {
		return nil
	}
	_, err := relianceFile(dataDir).Read(&s.relied)
	if err != nil && !errors.Is(err, statefile.ErrDamaged) {
		return err
	}
	if len(s.BalancerRanges) > 0 || s.relied.Ranges == "" {
		return nil
	}
	s.rangesLost = true
	return s.BalancerRanges.Set(s.relied.Ranges)
}

// reliancePart keeps the file, and reports the settings that are lost.
type reliancePart struct {
	*Feature
	written bool
}

func (p *reliancePart) Sync(_ context.Context, full bool) (result reconcile.Result, err error) {
	next := p.relied
	if view := p.Balancer.Get(); view != nil && !view.Restored {
		next = reliance{BGP: (p.Node.BGP || p.relied.BGP) && hasRoutedAddress(view)}
		if len(view.Addresses) > 0 {
			next.Ranges = p.BalancerRanges.String()
		}
	}
	result.Planned = next != p.relied || !p.written
	p.relied = next
	result.Problems = p.lostSettings()
	p.SettingLost.Store(len(result.Problems) > 0)
	if !result.Planned && !full {
		return result, nil
	}
	file := relianceFile(p.Node.Folders.Data)
	written, err := file.Write(next)
	result.Note(written, "file "+file.Path)
	p.written = err == nil
	return result, err
}

func (f *Feature) lostSettings() (problems []problem.Problem) {
	const remedy = "If an upgrade or a rollback lost the chart's value %s, set it again. To give the addresses up, " +
		"set loadBalancer.releaseAddresses (--release-load-balancer-addresses)"
	if f.rangesLost && f.relied.Ranges != "" {
		problems = append(problems, problem.New(TurnedOff, "LoadBalancer addresses were turned off while Services "+
			"have some from %s, so this node goes on announcing them. "+remedy, f.relied.Ranges, "loadBalancer.cidrs"))
	}
	if f.relied.BGP && !f.Node.BGP {
		problems = append(problems, problem.New(TurnedOff, "BGP was turned off while Services have addresses that "+
			"only a router can bring to this node. "+remedy, "bgp"))
	}
	return problems
}

func hasRoutedAddress(view *balancer.View) bool {
	self := view.Member(view.Self)
	for a := range view.Addresses {
		if self == nil || !self.Reaches(a) {
			return true
		}
	}
	return false
}
