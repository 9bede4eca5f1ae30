package gate

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// The socket lies under /run, of which the lab has its own.
func TestMain(m *testing.M) { testkit.Main(m) }

func TestAskFailsWithCode11IfNoDaemonAnswers(t *testing.T) {
	absent, hung := t.TempDir(), t.TempDir()
	listener, err := listen(owned.GateSocket(hung))
	lab.Must(t, "listening", err)
	defer listener.Close()
	for _, dir := range []string{absent, hung} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if failure, ok := errors.AsType[*types.Error](Ask(ctx, dir, Request{})); !ok ||
			failure.Code != types.ErrTryAgainLater {
			t.Errorf("got %v", failure)
		}
	}
}

func TestAskCarriesOnWithTheNextDaemon(t *testing.T) {
	dir := t.TempDir()
	go func() {
		first, stop := context.WithCancel(t.Context())
		_ = Serve(first, dir, func(ctx context.Context, _ Request) error { stop(); return ctx.Err() })
		_ = Serve(t.Context(), dir, func(_ context.Context, req Request) error {
			return errors.New("second saw " + req.PodName)
		})
	}()
	if err := Ask(t.Context(), dir, Request{PodName: "web"}); err == nil ||
		!strings.Contains(err.Error(), "second saw web") {
		t.Errorf("got %v", err)
	}
}

func TestOtherVersionIsRefused(t *testing.T) {
	dir := t.TempDir()
	go func() { _ = Serve(t.Context(), dir, func(context.Context, Request) error { return nil }) }()
	lab.Must(t, "asking", Ask(t.Context(), dir, Request{}))
	conn, err := net.Dial("unix", owned.GateSocket(dir))
	lab.Must(t, "dialling", err)
	defer conn.Close()
	_, _ = io.WriteString(conn, `{"version": 2}`+"\n")
	if line, _ := io.ReadAll(conn); !strings.Contains(string(line), `"ok":false`) ||
		!strings.Contains(string(line), "version 2") {
		t.Errorf("got %s", line)
	}
}
