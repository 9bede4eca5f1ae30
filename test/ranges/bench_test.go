//go:build bench

package ranges

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// Both nodes hold 210 pods. One has them in a single range, and the other has filled seven of its eight.
func TestTimesOfADDWithEightRangesAndWithOne(t *testing.T) {
	const pods, rounds, least = 210, 200, 0.95
	site := lab.NewSite(t, lab.IPv4)
	one, eight := site.AddNode(site.Near), site.AddNode(site.Near)
	eight.Ranges = lab.Prefixes("10.244.2.0/27")
	c := testkit.NewCluster(t, site).Start(clusterCIDRs)
	var extra []string
	for i := range 7 {
		extra = append(extra, fmt.Sprintf("10.245.%d.0/27", i))
	}
	list(c, eight, strings.Join(extra, ","))
	waitOpen(t, eight, extra...)
	for i := range pods {
		one.AddPod(fmt.Sprint("a", i))
		eight.AddPod(fmt.Sprint("b", i))
	}
	timed := []*lab.Pod{one.NewPod("timed"), eight.NewPod("timed")}
	took := make([][]time.Duration, len(timed))
	for range rounds {
		for i, pod := range timed {
			time.Sleep(50 * time.Millisecond) // for the kernel to finish the last DEL
			lab.Must(t, "ADD", pod.Add())
			took[i] = append(took[i], pod.Took)
			lab.Must(t, "DEL", pod.Del())
		}
	}
	slices.Sort(took[0])
	slices.Sort(took[1])
	withOne, withEight := took[0][rounds/2], took[1][rounds/2]
	speed := withOne.Seconds() / withEight.Seconds()
	fmt.Printf("ADD, median of %d: %s with one range, %s with eight; speed %.2f\n", rounds, withOne, withEight, speed)
	if speed < least {
		t.Errorf("the speed with eight ranges is %.2f of that with one, and must be at least %.2f", speed, least)
	}
}
