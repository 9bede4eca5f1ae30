package ctl

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// mapLines returns "FROM → TO [VERDICT]" for each line that a page shows at first.
func mapLines(t *testing.T, page string) (lines []string) {
	t.Helper()
	_, data, _ := strings.Cut(page, `<script id="snapshot" type="application/json">`)
	var snapshot struct {
		FirstSpan string
		Views     map[string]struct {
			Links []struct {
				From, To string
				Verdicts []string
			}
		}
	}
	lab.Must(t, "decoding the page's data", json.NewDecoder(strings.NewReader(data)).Decode(&snapshot))
	for _, link := range snapshot.Views[snapshot.FirstSpan].Links {
		lines = append(lines, fmt.Sprint(link.From, " → ", link.To, " ", link.Verdicts))
	}
	return lines
}

func TestTheDemosMapShowsItsShop(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "map.html")
	// The demo has a /run of its own, so it is given the test's folder as its working folder.
	runProgram(t, lab.NewHost(t, "laptop"), "env", "--chdir="+filepath.Dir(file), testkit.Bin("podwayctl"),
		"demo", "--map=map.html").want(0, "Open map.html")
	lines := mapLines(t, read(t, file))
	for _, want := range []string{
		"Outside clients/203.0.113.2 → shop/web [allowed]", "shop/catalog → shop/db [allowed]",
		"payments/gateway → Outside/bank.example [allowed]", "shop/intruder → shop/db [denied]",
		"shop/orders → payments/ledger [refused]",
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("the map lacks %s:\n%s", want, strings.Join(lines, "\n"))
		}
	}
	info, err := os.Stat(file)
	lab.Must(t, "looking at the file", err)
	if info.Mode() != 0o600 {
		t.Errorf("the file has the mode %v", info.Mode())
	}
}

func TestALiveMapShowsFlowsOnceTheyAreOn(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	n := site.AddNode(site.Near)
	c := testkit.NewFileCluster(t, site).Start()
	file := filepath.Join(t.TempDir(), "map.html")
	onNode(t, n, "map", "--out", file).want(1, "flows.enabled")
	onNode(t, n, "map", "--out", "").want(2, "--out is empty")
	onNode(t, n, "map", "-n", "misspelt").want(1, "misspelt")

	server := n.Start(exec.Command(testkit.Bin("podwayctl"), "map", "--data-dir", n.DataDir))
	var address string
	lab.Eventually(t, "the address is printed", func() error {
		if address = regexp.MustCompile(`http://127\.0\.0\.1:\d+/\w+/`).FindString(server.Output()); address == "" {
			return errors.New(server.Output())
		}
		return nil
	})
	if status, page := get(t, n.Host, address); status != http.StatusOK || !strings.Contains(page, "flows.enabled") {
		t.Errorf("with flows off, the page has the status %d, and does not name the value", status)
	}

	_ = n.Daemon.Stop(syscall.SIGTERM)
	c.Start("--flows")
	web, db := n.AddPod("shop/web"), n.AddPod("shop/db")
	lab.Must(t, "connecting", web.ReachUntranslated(db.Addrs[0], lab.Patience))
	lab.Eventually(t, "the map has the connection", func() error {
		_, page := get(t, n.Host, address)
		if lines := mapLines(t, page); !slices.Contains(lines, "shop/web → shop/db [allowed]") {
			return fmt.Errorf("its lines are %q", lines)
		}
		return nil
	})
	lab.Must(t, "ending the map", server.Stop(os.Interrupt))

	withOperator(t, c, "--cluster-file", c.File).ctl("map", "-n", "shop", "--since", "10m", "--out", file).want(0)
	if lines := mapLines(t, read(t, file)); !slices.Equal(lines, []string{"shop/web → shop/db [allowed]"}) {
		t.Errorf("from away, the map has the lines %q", lines)
	}
}
