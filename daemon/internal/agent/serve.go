package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// stuckAfter is how long a pass may take before the daemon counts as dead.
const stuckAfter = 2 * time.Minute

// serve answers health checks and scrapes on TCP, and podwayctl on a socket that only root can open.
func (a *agent) serve(ctx context.Context) error {
	health := http.NewServeMux()
	health.HandleFunc("GET /healthz", a.healthz)
	health.HandleFunc("GET /readyz", a.readyz)
	if err := a.serveMetrics(ctx, health); err != nil {
		return err
	}
	if err := listen(ctx, "tcp", a.cfg.HealthAddress, health); err != nil {
		return fmt.Errorf("--health-address: %w", err)
	}
	control := http.NewServeMux()
	control.HandleFunc("GET "+status.NodePath, func(w http.ResponseWriter, _ *http.Request) {
		answer(w, a.status(), nil)
	})
	control.HandleFunc("GET "+status.PeersPath, func(w http.ResponseWriter, r *http.Request) {
		answer(w, a.peerStatus(r.URL.Query()["name"]), nil)
	})
	control.HandleFunc("POST "+status.RotateKeyPath, func(w http.ResponseWriter, r *http.Request) {
		key, err := a.rotateKey(r.Context())
		answer(w, key, err)
	})
	socket := owned.StatusSocket(a.cfg.DataDir)
	_ = os.Remove(socket) // the node's lock is held, so it is a dead daemon's
	if err := listen(ctx, "unix", socket, control); err != nil {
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

func answer[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

// healthz does not depend on the API server: a restart would not bring that back.
func (a *agent) healthz(w http.ResponseWriter, _ *http.Request) {
	if began := a.passBegan.Load(); began != 0 && time.Since(time.Unix(began, 0)) > stuckAfter {
		http.Error(w, "the loop is stuck", http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func (a *agent) readyz(w http.ResponseWriter, _ *http.Request) {
	if a.ready.Load() {
		_, _ = fmt.Fprintln(w, "ok")
		return
	}
	text := "not ready"
	for _, p := range a.problems.All() {
		text += "\n" + p.Message
	}
	http.Error(w, text, http.StatusServiceUnavailable)
}
