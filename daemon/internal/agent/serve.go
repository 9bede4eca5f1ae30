package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/report/metrics"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// serve answers health checks and scrapes on TCP, and podwayctl on a socket that only root can open.
func (a *agent) serve(ctx context.Context, cfg Config) error {
	scrapes := http.NewServeMux()
	scrapes.Handle("GET /metrics", metrics.Handler(a.metrics, cfg.Folders.Data, a.status))
	if cfg.MetricsAddress != "" && cfg.MetricsAddress != cfg.HealthAddress {
		if err := listen(ctx, "tcp", cfg.MetricsAddress, scrapes); err != nil {
			return fmt.Errorf("--metrics-address: %w", err)
		}
	}
	health := http.NewServeMux()
	health.HandleFunc("GET /healthz", a.healthz)
	health.HandleFunc("GET /readyz", a.readyz)
	health.Handle("GET /metrics", scrapes)
	if err := listen(ctx, "tcp", cfg.HealthAddress, health); err != nil {
		return fmt.Errorf("--health-address: %w", err)
	}

	feature.Answer(a.node, "GET "+status.NodePath, func(*http.Request) (status.Node, error) { return a.status(), nil })
	feature.Answer(a.node, "GET "+status.PeersPath, func(r *http.Request) ([]status.Peer, error) {
		return a.peers(r.URL.Query()["name"]), nil
	})
	socket := owned.StatusSocket(cfg.Folders.Data)
	_ = os.Remove(socket) // the node's lock is held, so it is a dead daemon's
	if err := listen(ctx, "unix", socket, a.node.Control); err != nil {
		return err
	}
	return os.Chmod(socket, 0o600)
}

func listen(ctx context.Context, network, address string, handler http.Handler) error {
	// At boot the address may not be there yet, and the pods' network must not wait for it.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	}}
	listener, err := config.Listen(ctx, network, address)
	if err != nil {
		return err
	}
	if socket, ok := listener.(*net.UnixListener); ok {
		socket.SetUnlinkOnClose(false) // by then it may be the next daemon's
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return nil
}
