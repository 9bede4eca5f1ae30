package flows

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// oneNode has no API server, and a range with room for few pods.
func oneNode(t *testing.T, podRange string) (scene, *lab.Node) {
	site := lab.NewThreeNodes(t, lab.IPv4)
	site.Nodes = site.Nodes[:1]
	site.Nodes[0].Ranges = lab.Prefixes(podRange)
	return newScene(t, testkit.NewFileCluster(t, site)), site.Nodes[0]
}

func TestHistoryOutlivesPodsAndACrash(t *testing.T) {
	t.Parallel()
	s, n := oneNode(t, "10.244.1.0/30")
	s.Start()
	s.want(s.ctl(n, "flows"), 1, "flows are off", "flows.enabled")
	if _, err := os.Stat(owned.FlowsDir(n.DataDir)); err == nil || strings.Contains(s.metrics(n), "podway_flow_") {
		t.Error("flows are off, and have a folder or metrics")
	}
	_ = n.Daemon.Stop(syscall.SIGTERM)
	s.Start("--flows", "--fast-path=false", "--masquerade=false")

	s.serve(n.Host, 80)
	n.Daemon.Signal(syscall.SIGSTOP)                             // the pods come and go before the daemon can list them
	for _, name := range []string{"first", "second", "second"} { // each gets the one address
		pod := n.AddPod(name)
		s.call(pod.Host, n.Addrs[0], 80)
		lab.Must(t, "deleting the pod", pod.Del())
	}
	n.Daemon.Signal(syscall.SIGCONT)
	s.expect(n, "--pod default/second --port 80", verdicts{"allowed": 2})
	s.expect(n, "--pod default/first --port 80", verdicts{"allowed": 1})

	_ = n.Daemon.Stop(syscall.SIGKILL)
	s.want(s.ctl(n, "flows"), 0, "default/first node/node1 80/TCP", "podwayd does not answer")
	files, _ := filepath.Glob(filepath.Join(n.DataDir, "flows", "recent-*.jsonl"))
	cutOff, err := os.OpenFile(files[0], os.O_WRONLY|os.O_APPEND, 0)
	lab.Must(t, "opening the history", err)
	_, _ = cutOff.WriteString(`{"version":1,"time":"20`)
	_ = cutOff.Close()

	s.Start("--flows")
	s.call(n.AddPod("third").Host, n.Addrs[0], 80)
	_ = n.Daemon.Stop(syscall.SIGTERM) // at once, so that the daemon's last act is to write the flow
	s.expect(n, "--port 80", verdicts{"allowed": 4})
	s.want(s.ctl(n, "flows"), 0, "podwayd was not recording")

	s.want(s.ctl(n, "uninstall", "--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir), 0)
	if _, err := os.Stat(filepath.Dir(files[0])); err == nil {
		t.Error("uninstall has left the history")
	}
}

func TestAScanHidesNoOtherPodAndIsSaidInTheAnswer(t *testing.T) {
	t.Parallel()
	s, n := oneNode(t, "10.244.1.0/24")
	s.Start("--flows")
	dropScans(n)
	scanner, web := n.AddPod("scanner"), n.AddPod("web")
	s.serve(n.Host, 80)

	testkit.WaitStatus(t, n, "has a fast path", func(s testkit.DaemonStatus) bool { return s.FastPath.State == "on" })

	const scanned = 10_000
	n.Daemon.Signal(syscall.SIGSTOP) // so that all of it falls between two readings
	scan(t, scanner.Host, 0, scanned)
	s.call(web.Host, n.Addrs[0], 80)
	n.Daemon.Signal(syscall.SIGCONT)

	s.expect(n, "--pod web", verdicts{"allowed": 1})
	note := regexp.MustCompile(`(\d+) connections and \d+ bytes from default/scanner`).
		FindStringSubmatch(s.ctl(n, "flows", "--pod", "web").errOut)
	if note == nil {
		t.Fatal("the answer does not say what was not counted")
	}
	uncounted, _ := strconv.Atoi(note[1])
	s.expect(n, "--pod scanner", verdicts{"unanswered": scanned - uncounted})
}

func TestAFloodOfLookupsTakesNoOtherPodsNames(t *testing.T) {
	t.Parallel()
	s, n := oneNode(t, "10.244.1.0/24")
	s.Start("--flows")
	flooder, web, dns := n.AddPod("flooder"), n.AddPod("web"), n.AddPod("dns")
	testkit.ServeDNS(t, dns.Host, map[string]netip.Addr{"api.test.": s.OutsideAddrs[0]})
	s.serve(s.Outside, 443)

	n.Daemon.Signal(syscall.SIGSTOP) // so that all of it falls between two readings
	resolver := s.dial(flooder.Host, "udp", dns.Addrs[0], 53)
	for range 4500 { // more than the kernel keeps
		s.lookUp(resolver, "api.test.")
	}
	s.lookUp(s.dial(web.Host, "udp", dns.Addrs[0], 53), "api.test.")
	s.call(web.Host, s.OutsideAddrs[0], 443)
	n.Daemon.Signal(syscall.SIGCONT)
	s.expect(n, "--from web --to api.test", verdicts{"allowed": 1})
}

func TestAFullDiskCostsHistoryAndNoPod(t *testing.T) {
	t.Parallel()
	s, n := oneNode(t, "10.244.1.0/24")
	lab.Must(t, "making the data folder", os.MkdirAll(n.DataDir, 0o700))
	lab.Must(t, "mounting a small disk", syscall.Mount("tmpfs", n.DataDir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { _ = syscall.Unmount(n.DataDir, syscall.MNT_DETACH) })
	s.Start("--flows")
	dropScans(n)
	scan(t, n.AddPod("scanner").Host, 0, 4000)
	testkit.WaitProblem(t, n, "nearly full")

	web := n.AddPod("web")
	s.serve(n.Host, 80)
	lab.Must(t, "enlarging the disk", syscall.Mount("", n.DataDir, "", syscall.MS_REMOUNT, "size=64m"))
	s.call(web.Host, n.Addrs[0], 80)
	s.expect(n, "--pod web", verdicts{"allowed": 1})
	lab.Eventually(t, "the loss is said", func() error {
		if o := s.ctl(n, "flows", "--pod", "web"); !strings.Contains(o.errOut, "disk is full") {
			return fmt.Errorf("the notes are %q", o.errOut)
		}
		return nil
	})
	testkit.WaitWell(t, n)
}

func TestDropsAreAViewOfTheRecord(t *testing.T) {
	t.Parallel()
	s, n := oneNode(t, "10.244.1.0/24")
	s.Start("--flows")
	web, db := n.AddPod("web"), n.AddPod("db")
	s.want(s.ctl(n, "isolate", "default/db"), 0)
	cmd, host := s.command(n, "drops", "-f", "-o", "json")
	follower := host.Start(cmd)
	// counts has the count of each port's last line.
	counts := func(lines string) map[int]int {
		counts := map[int]int{}
		for line := range strings.Lines(lines) {
			var drop struct{ Port, Count int }
			if json.Unmarshal([]byte(line), &drop) == nil { // or else it is a note
				counts[drop.Port] = drop.Count
			}
		}
		return counts
	}
	drops := func() string { return s.ctl(n, "drops", "-o", "json").out }

	s.fail(web.Host, db.Addrs[0], 5432) // with two packets
	want := map[int]int{5432: 1}
	if got := counts(drops()); !maps.Equal(got, want) {
		t.Errorf("at once the drops are %v, want %v", got, want)
	}
	// The log takes 50 packets of one sender at once, and keeps 32 drops of one pod.
	for port := 1; port <= 40; port++ {
		want[port] = 5
		for range 5 {
			_, _ = s.dial(web.Host, "udp", db.Addrs[0], uint16(port)).Write([]byte("x"))
		}
	}
	s.expect(n, "--verdict denied", verdicts{"denied": 201})
	lab.Eventually(t, "the follower has each connection", func() error {
		if got := counts(follower.Output()); !maps.Equal(got, want) {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
	for range 2 {
		if got := drops(); !maps.Equal(counts(got), want) || strings.Count(got, "\n") != len(want) {
			t.Errorf("want each drop once with %v, got:\n%s", want, got)
		}
		_ = n.Daemon.Stop(syscall.SIGTERM)
		s.Start("--flows")
	}

	_ = n.Daemon.Stop(syscall.SIGTERM)
	s.Start()
	lab.Eventually(t, "with flows off, the log alone answers", func() error {
		_, _ = s.dial(web.Host, "udp", db.Addrs[0], 99).Write([]byte("x"))
		if got := counts(drops()); len(got) != 1 || got[99] == 0 {
			return fmt.Errorf("the drops are %v", got)
		}
		return nil
	})
}

func TestHistoryOutlivesAReboot(t *testing.T) {
	t.Parallel()
	s, n := oneNode(t, "10.244.1.0/30")
	s.Start("--flows")
	s.serve(n.Host, 80)
	before := n.AddPod("before")
	s.call(before.Host, n.Addrs[0], 80)
	s.expect(n, "--port 80", verdicts{"allowed": 1})

	_ = n.Daemon.Stop(syscall.SIGKILL)
	before.Destroy()
	n.Sh(`ip -brief link | grep -o '^pw[^ @]*' | xargs -r -n 1 ip link delete
		ip route flush table all proto 112; nft flush ruleset`)
	lab.Must(t, "emptying conntrack", n.Netlink.ConntrackTableFlush(1))
	lab.Must(t, "emptying the run folder", os.RemoveAll(owned.RunDir(n.DataDir)))
	s.Start("--flows")
	rebooted := time.Now().Format(time.RFC3339Nano)
	lab.Must(t, "deleting the old pod, as the runtime does", before.Del())
	after := n.AddPod("after") // with the same address
	s.call(after.Host, n.Addrs[0], 80)
	s.expect(n, "--pod after", verdicts{"allowed": 1})
	s.expect(n, "--pod before", verdicts{"allowed": 1})
	if got := s.expect(n, "--since "+rebooted, verdicts{"allowed": 1}); got.From.Pod.Name != "after" {
		t.Errorf("got %+v", got)
	}
	s.want(s.ctl(n, "flows"), 0, "podwayd was not recording")
}
