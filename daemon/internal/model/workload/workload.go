// Package workload says which workload a pod belongs to, and which of its labels its successors will share.
// It touches nothing.
package workload

import (
	"net/netip"
	"regexp"
	"strings"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// Pod is what it takes to name an end of a flow. It is not changed once made.
type Pod struct {
	policy.Ref
	Workload string
	// Labels are only those that the function Labels keeps.
	Labels    map[string]string
	Addrs     []netip.Addr
	Node      string
	HostPorts []policy.HostPort
}

// Owner is a pod's controller.
type Owner struct{ Kind, Name string }

// scheduledMinute is what a CronJob appends to its name, to name a Job.
var scheduledMinute = regexp.MustCompile(`-\d{8}$`)

// Name returns the name that people know a pod's workload by. It follows from the pod alone, so
// nobody has to watch ReplicaSets or Jobs.
func Name(pod string, owner Owner, labels map[string]string) string {
	switch owner.Kind {
	case "":
		return pod
	case "Node": // a static pod
		return strings.TrimSuffix(pod, "-"+owner.Name)
	case "ReplicaSet":
		return strings.TrimSuffix(owner.Name, "-"+labels["pod-template-hash"])
	case "Job":
		return scheduledMinute.ReplaceAllString(owner.Name, "")
	}
	return owner.Name
}
