//go:build bench

package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

var (
	measuresFlag = flag.String("measures", "", "run the measures whose names match this `regexp`")
	subjectsFlag = flag.String("subjects", "", "run the subjects whose names match this `regexp`")
	rounds       = flag.Int("rounds", 7, "samples of each subject")
	chartFlag    = flag.String("chart", "bin/performance.svg",
		"where a full run draws its chart, from the top of the checkout")
)

const reference = "github.com/containernetworking/plugins/plugins/"

func TestMain(m *testing.M) {
	testkit.Main(m, append(fastlab.ProxyNeeds(), testkit.Podway, testkit.Tool("helm"),
		testkit.Build(reference+"main/ptp", reference+"main/bridge", reference+"ipam/host-local"))...)
}

// run is one run of the benchmark.
type run struct {
	*testing.T
	results
	measures, subjects *regexp.Regexp
	// proxyRules gives a node what kube-proxy wrote.
	proxyRules func(*lab.Host)
}

func (r *run) wants(m measure) bool    { return r.measures.MatchString(m.name) }
func (r *run) includes(s subject) bool { return r.subjects.MatchString(string(s)) }

func TestBenchmark(t *testing.T) {
	r := &run{T: t}
	var err error
	r.measures, err = regexp.Compile("(?i)" + *measuresFlag)
	lab.Must(t, "reading -measures", err)
	r.subjects, err = regexp.Compile("(?i)" + *subjectsFlag)
	lab.Must(t, "reading -subjects", err)
	if *rounds < 1 {
		t.Fatalf("-rounds is %d, and must be at least 1", *rounds)
	}
	r.proxyRules = captureProxyRules(t)

	// Each part is a subtest so that its nodes are gone before the next begins.
	part := func(name string, f func()) {
		done := len(r.tables)
		t.Run(name, func(sub *testing.T) {
			r.T = sub
			f()
		})
		printTables(os.Stdout, r.tables[done:])
	}
	part("traffic", r.traffic)
	part("pods", r.pods)
	if len(r.tables) == 0 {
		t.Fatalf("nothing matches the measures %q and the subjects %q", *measuresFlag, *subjectsFlag)
	}

	fmt.Printf("\n%s\n", hardware())
	r.printPage(os.Stdout)
	if missed := r.checkTargets(os.Stdout); missed > 0 {
		t.Errorf("%d targets are missed", missed)
	}
	if *measuresFlag == "" && *subjectsFlag == "" && len(r.tables) > 0 {
		lab.Must(t, "drawing the chart", r.draw(*chartFlag))
	}
}
