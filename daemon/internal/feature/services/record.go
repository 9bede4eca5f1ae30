package services

import (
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

func (r *record) detour() kube.Detour { return kube.Detour{From: r.APIService, To: r.APIServers} }

// recorder is the part that keeps the record.
type recorder struct {
	dataDir string
	proxy   *proxy
	client  *kube.Client

	last record
	// seen is the version of the kubernetes Service that the file was last written for.
	seen *model.Service
}

func (r *recorder) Sync(_ context.Context, full bool) (result reconcile.Result, _ error) {
	var next record
	var service *model.Service
	r.proxy.read(func(routes *model.Proxy) {
		service = routes.Service(model.APIService)
		for _, route := range routes.RoutesOf(model.APIService) {
			if route.Kind == model.AtClusterIP {
				next.APIService = append(next.APIService, netip.AddrPortFrom(route.Addr, route.Port))
				next.APIServers = append(next.APIServers, route.Serving()...)
			}
		}
	})
	if service == r.seen && !full {
		return result, nil
	}
	if len(next.APIServers) == 0 { // an API server that stops takes itself off the list
		next.APIService, next.APIServers = r.last.APIService, r.last.APIServers
	}
	result.Planned = r.seen == nil || !slices.Equal(next.APIServers, r.last.APIServers)
	r.client.SetDetour(next.detour())
	file := recordFile(r.dataDir)
	written, err := file.Write(next)
	result.Note(written, "file "+file.Path)
	r.last, r.seen = next, service
	return result, err
}
