// Package local reads Podway's state on the node that it runs on. It changes nothing but through the daemon.
package local

import (
	"bytes"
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

// ErrNoSuchPath is the cause when the daemon runs without the feature that would answer.
var ErrNoSuchPath = errors.New("podwayd does not serve that; the feature is off, or its release is older")

// Client asks the daemon that works with a data folder.
type Client struct{ DataDir string }

// Node returns the node's state.
func (c Client) Node(ctx context.Context) (status.Node, error) {
	return Get[status.Node](ctx, c, status.NodePath)
}

// Peers returns the named peers, or all if none is named.
func (c Client) Peers(ctx context.Context, names ...string) ([]status.Peer, error) {
	return Get[[]status.Peer](ctx, c, status.PeersPath+"?"+url.Values{"name": names}.Encode())
}

// Get asks for one of the paths of package status.
func Get[T any](ctx context.Context, c Client, path string) (T, error) {
	return send[T](ctx, c, http.MethodGet, path, nil)
}

// Post sends a request to one of those paths, as JSON.
func Post[T, Request any](ctx context.Context, c Client, path string, request Request) (answer T, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	return send[T](ctx, c, http.MethodPost, path, bytes.NewReader(body))
}

func send[T any](ctx context.Context, c Client, method, path string, body io.Reader) (answer T, err error) {
	socket := owned.StatusSocket(c.DataDir)
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", socket)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://podwayd"+path, body)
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
	if response.StatusCode == http.StatusNotFound {
		return answer, ErrNoSuchPath
	}
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return answer, errors.New(strings.TrimSpace(string(text)))
	}
	return answer, json.NewDecoder(response.Body).Decode(&answer)
}
