package services

import (
	"errors"
	"log/slog"

	"golang.org/x/sys/unix"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/nft"
)

// freeAPIServer is for a daemon that has long failed to read the Services. If the rules of an earlier daemon
// capture the API server's address for a Service, only this can end the failure.
func (p *proxy) freeAPIServer(result *reconcile.Result) error {
	dialled := p.apiServers.Get()
	if dialled == nil {
		return nil
	}
	for _, server := range *dialled {
		frontend := model.Frontend{Addr: server.Addr(), Protocol: model.TCP, Port: server.Port()}
		at := placeOf(frontend)
		free := nft.Set{Name: at.name(externalSet), Key: at.keyType()}
		captured := free
		captured.Elements = []nft.Element{{Key: key(frontend)}}
		_, err := p.table.Patch(nft.Table{Sets: []nft.Set{captured}}, nft.Table{Sets: []nft.Set{free}})
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err != nil {
			return err
		}
		slog.Info("stopped capturing the API server's address for a Service", "address", server)
		result.Note(true, tableName)
	}
	return nil
}
