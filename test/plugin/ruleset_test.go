package plugin

import (
	"strings"
	"testing"

	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestGoldenRuleset(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	n.start(mappings(mapping("tcp", "", 8080, 80), mapping("udp", "192.168.0.2", 5353, 53)))
	testkit.GoldenRuleset(t, n.Host, owned.PodsTable, owned.PodsTable)
}

// The entries are made by hand, since conntrack knows SCTP even where the kernel has no SCTP sockets.
func TestSCTPPeerThatKeepsItsPortLosesItsStaleEntry(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	for _, port := range []string{"3868", "3869"} {
		n.Run("conntrack", "-I", "-p", "sctp", "-s", "192.168.0.1", "-d", "192.168.0.2", "--sport", "5000",
			"--dport", port, "--state", "ESTABLISHED", "--orig-vtag", "1", "--reply-vtag", "2", "-t", "600")
	}
	n.start(mappings(mapping("sctp", "", 3868, 3868)))
	left := n.Run("conntrack", "-L", "-p", "sctp")
	if strings.Contains(left, "dport=3868") || !strings.Contains(left, "dport=3869") {
		t.Errorf("want only the entry for port 3869, got\n%s", left)
	}
}
