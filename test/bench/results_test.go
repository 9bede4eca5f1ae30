//go:build bench

package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"text/tabwriter"

	"golang.org/x/sys/unix"
)

// subject is a set-up under test.
type subject string

// measure is a figure that is taken of several subjects.
type measure struct {
	name, unit string
	// duration says that less is better.
	duration bool
	// baseline is what the printed ratios refer to.
	baseline subject
}

// table holds one sample for each round and subject.
type table struct {
	measure
	subjects []subject
	samples  map[subject][]float64
}

type results struct{ tables []*table }

func (r *results) table(m measure) *table {
	if i := slices.IndexFunc(r.tables, func(t *table) bool { return t.measure == m }); i >= 0 {
		return r.tables[i]
	}
	return &table{measure: m, samples: map[subject][]float64{}}
}

func (r *results) add(m measure, s subject, sample float64) {
	t := r.table(m)
	if len(t.subjects) == 0 {
		r.tables = append(r.tables, t)
	}
	if t.samples[s] == nil {
		t.subjects = append(t.subjects, s)
	}
	t.samples[s] = append(t.samples[s], sample)
}

// interleave calls each trial once a round, so that a slow spell of the machine
// hits all alike. After the first round their order is shuffled.
func interleave(rounds int, trials []func()) {
	random := rand.New(rand.NewPCG(1, 2))
	for range rounds {
		for _, trial := range trials {
			trial()
		}
		random.Shuffle(len(trials), func(i, j int) { trials[i], trials[j] = trials[j], trials[i] })
	}
}

func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	at := q * float64(len(sorted)-1)
	low := int(at)
	return sorted[low] + (at-float64(low))*(sorted[min(low+1, len(sorted)-1)]-sorted[low])
}

func (t *table) median(s subject) float64 { return quantile(t.samples[s], 0.5) }

// ratio is how many times as fast s is as base: the median over the rounds.
func (t *table) ratio(s, base subject) (ratio float64, measured bool) {
	a, b := t.samples[s], t.samples[base]
	if len(a) == 0 || len(a) != len(b) {
		return 0, false
	}
	if t.duration {
		a, b = b, a
	}
	ratios := make([]float64, len(a))
	for i := range a {
		ratios[i] = a[i] / b[i]
	}
	return quantile(ratios, 0.5), true
}

func printTables(w io.Writer, tables []*table) {
	for _, t := range tables {
		fmt.Fprintf(w, "\n%s, %s\n", t.name, t.unit)
		out := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
		fmt.Fprintf(out, "\t\tmedian\tquartiles\tspeed against %s\n", t.baseline)
		for _, s := range t.subjects {
			fmt.Fprintf(out, "\t%s\t%.1f\t%.1f to %.1f\t", s, t.median(s), quantile(t.samples[s], 0.25),
				quantile(t.samples[s], 0.75))
			if ratio, ok := t.ratio(s, t.baseline); ok {
				fmt.Fprintf(out, "%.2f", ratio)
			}
			fmt.Fprintln(out)
		}
		_ = out.Flush()
	}
}

func hardware() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	var name unix.Utsname
	_ = unix.Uname(&name)
	release := regexp.MustCompile(`^\d+\.\d+`).FindString(unix.ByteSliceToString(name.Release[:]))
	return fmt.Sprintf("%d cores of %s, Linux %s", runtime.NumCPU(), model, release)
}
