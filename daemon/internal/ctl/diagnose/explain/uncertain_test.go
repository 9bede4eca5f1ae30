package explain

import (
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

func TestAnEncryptedPathNeedsARecentHandshake(t *testing.T) {
	for handshake, want := range map[time.Time]bool{{}: true, time.Now().Add(-time.Hour): true, time.Now(): false} {
		d := &daemons{byNode: map[string]*daemon{"a": {entered: true}, "b": {entered: true}}}
		reasons := d.uncertainties(t.Context(), &Flow{
			From: End{Kind: Node, Node: "a"}, To: End{Kind: Node, Node: "b"},
			Path: status.Encrypted, LastHandshake: handshake,
		})
		if got := strings.Contains(strings.Join(reasons, ""), "handshake"); got != want {
			t.Errorf("with a handshake at %s the reasons are %q", handshake, reasons)
		}
	}
}
