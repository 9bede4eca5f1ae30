// Package local reads Podway's state on the node that it runs on. It changes nothing but through the daemon.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// Client asks the daemon that works with a data folder.
type Client struct{ DataDir string }

// Node returns the node's state.
func (c Client) Node(ctx context.Context) (status.Node, error) {
	return call[status.Node](ctx, c, http.MethodGet, status.NodePath)
}

// Peers returns the named peers, or all if none is named.
func (c Client) Peers(ctx context.Context, names ...string) ([]status.Peer, error) {
	return call[[]status.Peer](ctx, c, http.MethodGet, status.PeersPath+"?"+url.Values{"name": names}.Encode())
}

// Services returns the Services as the node's proxy serves them.
func (c Client) Services(ctx context.Context) ([]status.Service, error) {
	return call[[]status.Service](ctx, c, http.MethodGet, status.ServicesPath)
}

// RotateKey replaces the node's WireGuard key.
func (c Client) RotateKey(ctx context.Context) (status.Encryption, error) {
	return call[status.Encryption](ctx, c, http.MethodPost, status.RotateKeyPath)
}

func call[T any](ctx context.Context, c Client, method, path string) (answer T, err error) {
	socket := owned.StatusSocket(c.DataDir)
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", socket)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://podwayd"+path, nil)
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	if err != nil {
		if u := (*url.Error)(nil); errors.As(err, &u) {
			err = u.Err
		}
		return answer, fmt.Errorf("podwayd does not answer on this node: %w; see that it runs, and that you are root "+
			"and use its --data-dir", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return answer, errors.New(strings.TrimSpace(string(text)))
	}
	return answer, json.NewDecoder(response.Body).Decode(&answer)
}
