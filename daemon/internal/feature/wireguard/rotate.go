package wireguard

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/podway/podway/daemon/internal/report/status"
)

// rotateKey answers "podwayctl rotate-key".
func (p *part) rotateKey(request *http.Request) (*status.Encryption, error) {
	publisher := p.Node.Publisher
	switch {
	case !p.Node.UsesWireGuard():
		return nil, errors.New("this node has no key, as encryption is off; turn it on with --encryption wireguard")
	case !p.Routed.IsOpen():
		return nil, errors.New("the key was not replaced, as the daemon is not ready; see \"podwayctl status\"")
	case publisher != nil && !publisher.Connected():
		return nil, errors.New("the key was not replaced, as peers could not be told: the API server is unavailable")
	}
	p.mu.Lock()
	err := p.device.Rotate(func(publicKey string) error {
		if publisher == nil {
			return nil // the operator puts the key in the cluster file
		}
		publisher.SetPublicKey(publicKey)
		_, err := publisher.Flush(context.WithoutCancel(request.Context()))
		return err
	})
	p.mu.Unlock()
	if err != nil {
		return nil, err
	}
	now := p.describe()
	slog.Info("replaced the WireGuard key", "publicKey", now.PublicKey)
	return now, nil
}
