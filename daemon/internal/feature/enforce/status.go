package enforce

import (
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// Status is what the node enforces. It is zero while no policy exists.
type Status struct {
	// Policies counts those of the whole cluster.
	Policies int `json:"policies"`
	// Pods are the node's isolated pods.
	Pods []PodStatus `json:"pods,omitempty"`
}

// PodStatus is one pod that a policy isolates in at least one direction.
type PodStatus struct {
	Pod     policy.Ref `json:"pod"`
	Link    string     `json:"link"`
	Ingress Isolation  `json:"ingress"`
	Egress  Isolation  `json:"egress"`
}

// Isolation is one direction of a pod.
type Isolation struct {
	Isolated bool         `json:"isolated"`
	Policies []policy.Ref `json:"policies,omitempty"`
	// Denied counts dropped packets since the direction became isolated. The
	// kernel keeps the count, so it survives a restart of the daemon.
	Denied uint64 `json:"denied"`
}

// enforced is what the last good pass wrote. It never changes.
type enforced struct {
	policies int
	pods     []isolatedPod
}

type isolatedPod struct {
	policy.Attachment
	isolation [2]Isolation
}

func newEnforced(policies int, view *policy.View, elements policy.Elements) *enforced {
	byLink := map[string][2]Isolation{}
	for _, d := range policy.Directions {
		for _, pod := range elements.Isolated[d] {
			isolation := byLink[pod.Link]
			isolation[d].Isolated = true
			for _, chain := range pod.Chains {
				isolation[d].Policies = append(isolation[d].Policies, chain.Policy)
			}
			byLink[pod.Link] = isolation
		}
	}
	e := &enforced{policies: policies}
	for _, local := range view.Locals() {
		if isolation, ok := byLink[local.Link]; ok {
			if local.Object != nil {
				local.Pod = local.Object.Ref
			}
			e.pods = append(e.pods, isolatedPod{local.Attachment, isolation})
		}
	}
	return e
}

func (e *enforced) addrs() addrSet {
	addrs := addrSet{}
	for _, pod := range e.pods {
		for _, addr := range pod.Addrs {
			addrs[addr] = true
		}
	}
	return addrs
}

// Status reads the drop counters from the kernel. After an error, all but they are valid.
func (e *Enforcer) Status() (status Status, err error) {
	now := e.enforced.Load()
	if now == nil {
		return Status{}, nil
	}
	reader := nft.NewWriter(owned.PolicyTable)
	defer reader.Close()
	var denied [2]map[string]uint64
	for _, d := range policy.Directions {
		if err == nil {
			denied[d], err = reader.Counters(deniedSet(d))
		}
	}
	status.Policies = now.policies
	for _, pod := range now.pods {
		for _, d := range policy.Directions {
			pod.isolation[d].Denied = denied[d][nft.Name(pod.Link)]
		}
		status.Pods = append(status.Pods, PodStatus{
			pod.Pod, pod.Link, pod.isolation[policy.Ingress], pod.isolation[policy.Egress],
		})
	}
	return status, err
}
