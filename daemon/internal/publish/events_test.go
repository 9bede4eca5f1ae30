package publish

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
)

func TestEachObjectGetsItsEventWhateverOtherNamespacesDo(t *testing.T) {
	var mu sync.Mutex
	written := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		namespace := strings.Split(r.URL.Path, "/")[4]
		if namespace == "deleted" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		written[namespace]++
	}))
	defer server.Close()
	client, err := kube.NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	var warnings []Warning
	for _, namespace := range []string{"deleted", "busy"} {
		for i := range 100 {
			warnings = append(warnings, Warning{Subject: ServiceSubject(namespace, fmt.Sprint(i), "")})
		}
	}
	for i := range 100 {
		warnings = append(warnings, Warning{NodeSubject("node1"), problem.New("Peer", "%d", i)})
	}
	warnings = append(warnings, Warning{Subject: ServiceSubject("quiet", "web", "")})
	events := &Events{Client: client, Current: func() []Warning { return warnings }}
	after := func(passes int) string {
		for range passes {
			_, _ = events.Sync(t.Context(), false)
		}
		mu.Lock()
		defer mu.Unlock()
		return fmt.Sprint(written)
	}
	if got := after(1); !strings.Contains(got, "quiet:1") {
		t.Errorf("the first pass wrote %s, and nothing for the namespace with one problem", got)
	}
	if got, want := after(40), "map[busy:100 default:30 quiet:1]"; got != want {
		t.Errorf("the Events by namespace are %s, want %s", got, want)
	}
}
