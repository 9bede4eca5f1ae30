package enforce

import (
	"slices"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// enforced is what the last good pass wrote. It never changes.
type enforced struct {
	policies, inDryRun int
	pods               []isolatedPod
}

type isolatedPod struct {
	policy.Attachment
	isolation [2]status.Isolation
}

func newEnforced(policies int, view *policy.View, elements policy.Elements) *enforced {
	byLink := map[string][2]status.Isolation{}
	for _, d := range policy.Directions {
		for _, pod := range slices.Concat(elements.Isolated[d], elements.Subjects[d]) {
			isolation := byLink[pod.Link]
			isolation[d].Isolated = true
			for _, chain := range pod.Chains {
				if chain.Tier == policy.Namespaced {
					isolation[d].Policies = append(isolation[d].Policies, status.Ref(chain.Policy))
				} else {
					isolation[d].ClusterPolicies = append(isolation[d].ClusterPolicies, chain.Policy.Name)
				}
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

// describe reads the drop counters from the kernel, and leaves them at 0 if it cannot.
func (f *Feature) describe(s *status.Node) {
	s.PolicyEnforced = f.mode == modeOn
	now := f.enforced.Load()
	if now == nil {
		return
	}
	reader := nft.NewWriter(owned.PolicyTable)
	defer reader.Close()
	var denied [2]map[string]uint64
	for _, d := range policy.Directions {
		denied[d], _ = reader.Counters(deniedSet(d))
	}
	s.Policy.Policies, s.Policy.DryRun = now.policies, now.inDryRun
	for _, pod := range now.pods {
		for _, d := range policy.Directions {
			pod.isolation[d].Denied = denied[d][nft.Name(pod.Link)]
		}
		s.Policy.Pods = append(s.Policy.Pods, status.IsolatedPod{
			Pod: status.Ref(pod.Pod), Link: pod.Link,
			Ingress: pod.isolation[policy.Ingress], Egress: pod.isolation[policy.Egress],
		})
	}
}
