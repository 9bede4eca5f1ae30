package services

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"slices"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

// record is what the proxy needs after a reboot. That the file exists says that the node relies on the proxy.
type record struct {
	// APIService has the ClusterIPs of the kubernetes Service, and APIServers its endpoints.
	APIService []netip.AddrPort `json:"apiService"`
	APIServers []netip.AddrPort `json:"apiServers"`
	// ExternalIPs are in order.
	ExternalIPs []heldPort `json:"externalIPs,omitempty"`
}

// heldPort is one member of model.Holders.
type heldPort struct {
	Address   netip.AddrPort `json:"address"`
	Protocol  model.Protocol `json:"protocol"`
	Namespace string         `json:"namespace"`
}

func heldPorts(holders model.Holders) (held []heldPort) {
	for f, namespace := range holders {
		held = append(held, heldPort{netip.AddrPortFrom(f.Addr, f.Port), f.Protocol, namespace})
	}
	slices.SortFunc(held, func(a, b heldPort) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Protocol, b.Protocol))
	})
	return held
}

func (r *record) holders() model.Holders {
	holders := model.Holders{}
	for _, p := range r.ExternalIPs {
		holders[model.Frontend{Addr: p.Address.Addr(), Protocol: p.Protocol, Port: p.Address.Port()}] = p.Namespace
	}
	return holders
}

func recordFile(dataDir string) statefile.File[record] {
	return statefile.File[record]{Path: filepath.Join(dataDir, owned.ServiceProxyFile), Version: 1, Mode: 0o644}
}

// readRecord returns nil if there is none. A damaged file counts as a record with no addresses.
func readRecord(dataDir string) (*record, error) {
	var r record
	exists, err := recordFile(dataDir).Read(&r)
	if !exists || err != nil && !errors.Is(err, statefile.ErrDamaged) {
		return nil, err
	}
	return &r, nil
}

func (r *record) detour() kube.Detour {
	if len(r.APIServers) == 0 {
		return kube.LocalDetour()
	}
	return kube.Detour{From: r.APIService, To: r.APIServers}
}

// recorder is the part that keeps the record.
type recorder struct {
	dataDir string
	proxy   *proxy
	client  *kube.Client

	last record
	// The file was last written for this version of the kubernetes Service, and this revision of the holders.
	seen         *model.Service
	seenRevision uint64
}

func (r *recorder) Sync(_ context.Context, full bool) (result reconcile.Result, _ error) {
	var next record
	var service *model.Service
	var revision uint64
	var holders model.Holders
	outdated := false
	r.proxy.read(func(routes *model.Proxy) {
		service, revision = routes.Service(model.APIService), routes.HoldersRevision()
		if outdated = full || service != r.seen || revision != r.seenRevision; !outdated {
			return
		}
		holders = routes.Holders()
		for _, route := range routes.RoutesOf(model.APIService) {
			if route.Kind == model.AtClusterIP {
				next.APIService = append(next.APIService, netip.AddrPortFrom(route.Addr, route.Port))
				next.APIServers = append(next.APIServers, route.Serving()...)
			}
		}
	})
	if !outdated {
		return result, nil
	}
	next.ExternalIPs = heldPorts(holders)
	if len(next.APIServers) == 0 { // an API server that stops takes itself off the list
		next.APIService, next.APIServers = r.last.APIService, r.last.APIServers
	}
	result.Planned = r.seen == nil || revision != r.seenRevision || !slices.Equal(next.APIServers, r.last.APIServers)
	r.client.SetDetour(next.detour())
	file := recordFile(r.dataDir)
	written, err := file.Write(next)
	result.Note(written, "file "+file.Path)
	r.last, r.seen, r.seenRevision = next, service, revision
	return result, err
}
