package gate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/internal/owned"
)

// Handler returns nil once the pod's rules are in the kernel. An error fails
// the ADD with its text. Calls are concurrent, the same request may come twice,
// and ctx ends when the plugin stops waiting.
type Handler func(ctx context.Context, req Request) error

// Serve answers until ctx ends, then waits for the handlers and returns nil.
// A request that is cut short gets no answer, so the plugin asks the next daemon.
func Serve(ctx context.Context, dataDir string, handle Handler) error {
	return ServeAt(ctx, owned.GateSocket(dataDir), handle)
}

// ServeAt is Serve on another socket.
func ServeAt(ctx context.Context, socket string, handle Handler) error {
	listener, err := listen(socket)
	if err != nil {
		return fmt.Errorf("opening the socket on which new pods wait for their rules: %w", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(retryInterval) // closed, or out of descriptors for now
			continue
		}
		handlers.Go(func() { serve(ctx, conn, handle) })
	}
	return nil
}

func listen(socket string) (*net.UnixListener, error) {
	if err := os.MkdirAll(filepath.Dir(socket), 0o755); err != nil {
		return nil, err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: socket})
	if err != nil {
		return nil, err
	}
	// During an upgrade the path may already be the next daemon's.
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func serve(ctx context.Context, conn net.Conn, handle Handler) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	req, err := readRequest(conn)
	if err == nil {
		go func() {
			_, _ = io.Copy(io.Discard, conn) // returns when the plugin goes
			cancel()
		}()
		err = handle(ctx, req)
	}
	if ctx.Err() != nil {
		return
	}
	ans := answer{Version: protocolVersion, OK: err == nil}
	if err != nil {
		ans.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(ans)
}

func readRequest(line io.Reader) (Request, error) {
	var q question
	if err := json.NewDecoder(io.LimitReader(line, maxLine)).Decode(&q); err != nil {
		return Request{}, err
	}
	if q.Version != protocolVersion {
		return Request{}, fmt.Errorf("the plugin speaks version %d and podwayd version %d; restart podwayd to "+
			"install its own plugin", q.Version, protocolVersion)
	}
	if slices.Contains(q.Addrs, netip.Addr{}) {
		return Request{}, errors.New("the request has an empty address")
	}
	return q.Request, nil
}
