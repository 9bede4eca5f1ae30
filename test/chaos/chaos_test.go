package chaos

import (
	"bufio"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

var (
	operations = flag.Int("operations", 300, "how many operations to run")
	seed       = flag.Uint64("seed", 1, "the seed that chooses them")
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("ip"), testkit.Tool("nft"),
		testkit.Tool("helm"), testkit.Routers)
}

const (
	roundSize = 25
	// A round's operations start at random moments within this time.
	roundSpan = 400 * time.Millisecond
	// soakRounds is how many rounds it takes to tell a leak from noise.
	soakRounds = 100
	// In a soak, one round in lastingFaultEvery is followed by a fault that stays until other nodes take over.
	lastingFaultEvery = 20
)

func TestChaos(t *testing.T) {
	random := rand.New(rand.NewPCG(*seed, 0))
	w := newWorld(t, random)
	tally := map[string]int{}
	soak := *operations >= soakRounds*roundSize
	var samples []sample
	for round := 0; round*roundSize < *operations; round++ {
		var wg sync.WaitGroup
		var names []string
		var runs []func()
		for len(names) < roundSize {
			kind := kinds[random.IntN(len(kinds))]
			if run := kind.prepare(w, w.nodes[random.IntN(len(w.nodes))]); run != nil {
				names, tally[kind.name] = append(names, kind.name), tally[kind.name]+1
				delay := time.Duration(random.Int64N(int64(roundSpan)))
				runs = append(runs, func() { time.Sleep(delay); run() })
			}
		}
		for _, run := range runs {
			wg.Go(run)
		}
		wg.Wait()
		w.heal()
		lab.Eventually(t, fmt.Sprintf("all is well after round %d of seed %d, which was %q", round, *seed, names),
			w.check)
		w.checkPromises()
		w.checkServices(fmt.Sprintf("after round %d of seed %d, which was %q", round, *seed, names))
		if soak && round%lastingFaultEvery == 0 {
			fault := lastingFaults[round/lastingFaultEvery%len(lastingFaults)]
			tally[fault.name]++
			w.checkLastingFault(fault)
		}
		if t.Failed() {
			t.Fatalf("round %d of seed %d was %q", round, *seed, names)
		}
		if soak {
			samples = append(samples, takeSample(t, w.steady().Node))
		}
	}
	t.Log("operations:", tally)
	if soak {
		checkFlat(t, samples)
	}
}

type sample struct{ memory, goroutines, descriptors float64 }

func takeSample(t *testing.T, n *lab.Node) sample {
	usage := testkit.UsageOf(t, n.Daemon)
	return sample{usage.Resident, metric(t, n, "go_goroutines"), float64(usage.Descriptors)}
}

func metric(t *testing.T, n *lab.Node, name string) (value float64) {
	response, err := n.HTTP().Get(lab.HealthURL + "/metrics")
	lab.Must(t, "reading the metrics", err)
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if _, err := fmt.Sscanf(lines.Text(), name+" %g", &value); err == nil {
			return value
		}
	}
	t.Fatalf("there is no metric %s", name)
	return 0
}

// checkFlat compares the medians of the second and the last fifth of the run.
func checkFlat(t *testing.T, samples []sample) {
	fifth := len(samples) / 5
	for name, of := range map[string]func(sample) float64{
		"resident MiB": func(s sample) float64 { return s.memory },
		"goroutines":   func(s sample) float64 { return s.goroutines },
		"descriptors":  func(s sample) float64 { return s.descriptors },
	} {
		median := func(part []sample) float64 {
			var values []float64
			for _, s := range part {
				values = append(values, of(s))
			}
			slices.Sort(values)
			return values[len(values)/2]
		}
		early, late := median(samples[fifth:2*fifth]), median(samples[len(samples)-fifth:])
		t.Logf("%s: %.1f early, %.1f late", name, early, late)
		if late > early*1.1 {
			t.Errorf("%s grew by more than a tenth", name)
		}
	}
}
