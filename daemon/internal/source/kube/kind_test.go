package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// serviceServer streams one Service in each of two namespaces, and counts the open watches by path.
type serviceServer struct {
	mu   sync.Mutex
	open map[string]int
}

func (s *serviceServer) count(path string, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[path] += change
	if s.open[path] == 0 {
		delete(s.open, path)
	}
}

func (s *serviceServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.count(r.URL.Path, 1)
	defer s.count(r.URL.Path, -1)
	w.Header().Set("Content-Type", "application/json")
	const event = `{"type":%q,"object":{"kind":"Service","apiVersion":"v1","metadata":{"resourceVersion":"1",%s}}}`
	fmt.Fprintf(w, event, "ADDED", `"namespace":"a","name":"web"`)
	fmt.Fprintf(w, event, "ADDED", `"namespace":"b","name":"web"`)
	fmt.Fprintf(w, event, "BOOKMARK", `"annotations":{"k8s.io/initial-events-end":"true"}`)
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func TestReadersShareOneWatchThatEndsWithTheLast(t *testing.T) {
	api := &serviceServer{open: map[string]int{}}
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	client, err := NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	narrow, wide := &Mirror[string]{Namespace: "a", Wake: func() {}}, &Mirror[string]{Wake: func() {}}
	size := func(m *Mirror[string]) (n int) {
		m.Each(func(Key, *string) { n++ })
		return n
	}
	await := func(want string) {
		t.Helper()
		var got string
		for end := time.Now().Add(20 * time.Second); got != want; time.Sleep(5 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatalf("the watches and the mirrors' sizes are %s, want %s", got, want)
			}
			api.mu.Lock()
			got = fmt.Sprint(api.open, size(narrow), size(wide))
			api.mu.Unlock()
		}
	}
	name := func(s *corev1.Service) *string { return &s.Name }

	first, stopFirst := context.WithCancel(t.Context())
	Fill(first, narrow, client.Services, name)
	await("map[/api/v1/namespaces/a/services:1] 1 0")
	second, stopSecond := context.WithCancel(t.Context())
	Fill(second, wide, client.Services, name)
	await("map[/api/v1/services:1] 1 2")
	stopFirst()
	stopSecond()
	await("map[] 1 2")
}
