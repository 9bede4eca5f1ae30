package flowmap

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// Server serves a live map on loopback. Any local user can connect, and any web page can send requests there, so
// the path holds a secret. A cookie would not do, since browsers send it to the other ports of a host too.
type Server struct {
	Map
	listener net.Listener
	secret   string

	mu        sync.Mutex
	followers map[Span]*follower
}

// Listen opens a port on loopback, or any free one for 0.
func (m Map) Listen(port uint16) (*Server, error) {
	listener, err := net.Listen("tcp4", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, fmt.Errorf("opening the map's port: %w", err)
	}
	return &Server{Map: m, listener: listener, secret: rand.Text(), followers: map[Span]*follower{}}, nil
}

// URL is the page's address, with the secret.
func (s *Server) URL() string { return fmt.Sprintf("http://%s/%s/", s.listener.Addr(), s.secret) }

// Serve runs until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.answer(ctx, w, r) }),
		ReadHeaderTimeout: 10 * time.Second,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) answer(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", "frame-ancestors 'none'")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")

	// Another host name is that of a web page whose DNS points here. The port differs behind "ssh -L".
	local := slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, (&url.URL{Host: r.Host}).Hostname())
	secret, file, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if !local || subtle.ConstantTimeCompare([]byte(secret), []byte(s.secret)) != 1 {
		http.Error(w, "Open the whole address that podwayctl map has printed.", http.StatusForbidden)
		return
	}

	spans, first := s.spans()
	chosen := slices.IndexFunc(spans, func(span Span) bool { return span.Name == r.URL.Query().Get("span") })
	// An error in writing means that the browser has gone.
	switch {
	case !strings.HasSuffix(r.URL.Path, "/") && file == "":
		http.Redirect(w, r, r.URL.Path+"/", http.StatusFound)
	case file == "":
		header.Set("Content-Type", "text/html; charset=utf-8")
		_ = writePage(w, s.snapshot(ctx, first))
	case file == "snapshot" && chosen >= 0:
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(s.snapshot(ctx, spans[chosen]))
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) snapshot(ctx context.Context, span Span) *Snapshot {
	s.mu.Lock()
	f := s.followers[span]
	if f == nil || f.expired() {
		if f != nil {
			f.stop()
		}
		f = s.follow(ctx, span)
		s.followers[span] = f
	}
	s.mu.Unlock()

	snapshot := newSnapshot(s.spans())
	snapshot.Live = true
	snapshot.Views[span.Name] = f.view(snapshot)
	return snapshot
}
