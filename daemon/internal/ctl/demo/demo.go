package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/podway/podway/daemon/internal/ctl/reach/local"
	"github.com/podway/podway/internal/lab"
)

type demo struct {
	harness
	out         io.Writer
	json, shell bool
	podwayd     string
	// mapFile, if set, gets the map of a shop.
	mapFile string

	site   *lab.Site
	file   string
	pods   []*lab.Pod
	report report
}

// report is the output in JSON.
type report struct {
	OK          bool         `json:"ok"`
	Connections []connection `json:"connections"`
	Refusal     string       `json:"refusal"`
	Failures    []string     `json:"failures"`
}

func (d *demo) say(format string, args ...any) {
	if !d.json {
		_, _ = fmt.Fprintf(d.out, format+"\n", args...)
	}
}

func (d *demo) fail(format string, args ...any) {
	d.report.Failures = append(d.report.Failures, fmt.Sprintf(format, args...))
}

func (d *demo) run() error {
	d.report.Failures = []string{}
	err := d.do(func() {
		d.start()
		d.showConnections()
		d.showOverlap()
		if d.mapFile != "" {
			d.showMap()
		}
	})
	if err != nil {
		return err
	}
	d.report.OK = len(d.report.Failures) == 0
	if d.report.OK {
		d.say("\nAll four promises hold.")
	} else {
		err = errors.New("a promise failed:\n  " + strings.Join(d.report.Failures, "\n  "))
	}
	if d.json {
		encoder := json.NewEncoder(d.out)
		encoder.SetIndent("", "  ")
		err = errors.Join(err, encoder.Encode(d.report))
	}
	if d.shell {
		err = errors.Join(err, d.explore())
	}
	return err
}

func (d *demo) start() {
	d.site = lab.NewThreeNodes(d, lab.DualStack)
	d.file = filepath.Join(lab.TempRoot, "cluster.yaml")
	lab.WriteClusterFile(d, d.file, d.site.Nodes, d.site.ServiceRanges())
	for _, n := range d.site.Nodes {
		n.StartDaemon(d.podwayd, "--cluster-file", d.file)
	}
	d.say("Three nodes, each running podwayd. node3 is behind a router that knows no pod range.\n")
	rows := [][]string{{"NODE", "ADDRESSES", "POD RANGES", "POD", "POD ADDRESSES"}}
	for i, n := range d.site.Nodes {
		n.WaitReady()
		pod := n.AddPod(fmt.Sprint("pod", i+1))
		d.pods = append(d.pods, pod)
		rows = append(rows, []string{n.Name, list(n.Addrs), list(n.Ranges), pod.Name, list(pod.Addrs)})
	}
	d.table(rows)
}

func list[T fmt.Stringer](values []T) string { return strings.Trim(fmt.Sprint(values), "[]") }

// showOverlap adds a service range on top of node2's pod range, and takes it away again.
func (d *demo) showOverlap() {
	node, running := d.site.Nodes[1], d.pods[1]
	overlap := netip.PrefixFrom(node.Ranges[0].Addr(), node.Ranges[0].Bits()+1)
	setServices := func(ranges []netip.Prefix, refused bool) {
		lab.WriteClusterFile(d, d.file, d.site.Nodes, ranges)
		lab.Eventually(d, node.Name+" has seen the service ranges", func() error {
			s, err := local.Client{DataDir: node.DataDir}.Node(context.Background())
			if err == nil && (s.Refusal != "") != refused {
				err = fmt.Errorf("its refusal is %q", s.Refusal)
			}
			return err
		})
	}
	d.say("\nA new service range, %s, overlaps the pod range of %s. A new pod there is refused:\n", overlap, node.Name)
	setServices(append(d.site.ServiceRanges(), overlap), true)
	pod := node.NewPod("pod4")
	refusal := pod.Add()
	if refusal == nil {
		d.fail("%s was given %s while service range %s existed", pod.Name, pod.Addrs[0], overlap)
		return
	}
	d.report.Refusal = refusal.Error()
	d.say("  %s\n", d.report.Refusal)
	if err := d.pods[0].ReachUntranslated(running.Addrs[0], timeout); err != nil {
		d.fail("%s lost its network when the overlap appeared: %v", running.Name, err)
		return
	}
	setServices(d.site.ServiceRanges(), false)
	lab.Must(d, "adding a pod once the overlap is gone", pod.Add())
	d.say("%s kept its network. With that service range removed, %s starts at %s; nothing was restarted.",
		running.Name, pod.Name, pod.Addrs[0])
}
