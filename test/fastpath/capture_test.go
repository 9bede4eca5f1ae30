package fastpath

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// capture starts podwayctl on the first node. Its result waits for the end, and returns what tcpdump reads.
func (w *world) capture(args ...string) (cmd *exec.Cmd, packets func() string) {
	path := filepath.Join(w.t.TempDir(), "pod.pcap")
	file, err := os.Create(path)
	lab.Must(w.t, "making a file", err)
	defer file.Close()
	var notes bytes.Buffer
	args = append([]string{"capture", "--data-dir", w.node.DataDir}, args...)
	cmd = exec.CommandContext(w.t.Context(), testkit.Bin("podwayctl"), args...)
	cmd.Stdout, cmd.Stderr = file, &notes
	lab.Must(w.t, "starting podwayctl", w.node.Do(cmd.Start))
	lab.Eventually(w.t, "the capture has begun", func() error {
		if info, err := os.Stat(path); err != nil || info.Size() == 0 {
			return errors.Join(errors.New("its file is empty"), err)
		}
		return nil
	})
	return cmd, func() string {
		if err := cmd.Wait(); err != nil {
			w.t.Fatalf("podwayctl: %v: %s", err, &notes)
		}
		return w.node.Sh("tcpdump -Z root -nr - <" + path)
	}
}

func TestACaptureShowsBothDirections(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		flows := w.open(lab.UDP, slices.Concat(w.local.Addrs, w.direct.Addrs, w.tunnelled.Addrs)...)
		w.wantUsual(flows...)
		cmd, packets := w.capture("default/pod1")
		for _, f := range flows {
			if n := w.normalPackets(f, w.node); w.fast && n > 0 {
				t.Errorf("%s: the capture took %d packets off the fast path", f, n)
			}
		}
		lab.Must(t, "interrupting", cmd.Process.Signal(syscall.SIGINT))
		text := packets()
		for _, f := range flows {
			server := f.to.String() + ".7007"
			sent, got := strings.Count(text, "> "+server+":"), strings.Count(text, server+" >")
			if sent != trips || got != trips {
				t.Errorf("%s: of %d round trips the capture has %d packets out and %d in", f, trips, sent, got)
			}
		}

		// This one goes through a session, as from another machine.
		enter := "env NODE={node} " + testkit.Bin("podwayctl") + " --data-dir " + w.node.DataDir
		_, packets = w.capture(w.local.Addrs[1].String(), "--node", w.node.Name, "--exec", enter)
		lab.Must(t, "sending", flows[0].echo(1))
		lab.Must(t, "deleting the pod", w.local.Del())
		if text := packets(); strings.Count(text, ".7007") != 2 {
			t.Errorf("until the pod went, the capture has:\n%s", text)
		}

		unknown := exec.Command(testkit.Bin("podwayctl"), "capture", "nobody", "--data-dir", w.node.DataDir)
		if out, err := unknown.CombinedOutput(); err == nil || !bytes.Contains(out, []byte(`no pod "nobody"`)) {
			t.Errorf("an unknown pod gave %v: %s", err, out)
		}
	})
}
