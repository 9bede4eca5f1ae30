package policy_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/podway/podway/daemon/internal/model/policy"
)

func ref(name string) policy.Ref { return policy.Ref{Namespace: "shop", Name: name} }

func app(value string) policy.Selector {
	return policy.Selector{{Key: "app", Operator: policy.In, Values: []string{value}}}
}

func TestOwnerOfAContestedAddress(t *testing.T) {
	t.Parallel()
	addr := addrs("10.244.1.5")
	old := &policy.Pod{Ref: ref("old"), UID: "2", Node: "there", Addrs: addr, Created: 1}
	young := &policy.Pod{Ref: ref("young"), UID: "1", Node: "there", Addrs: addr, Created: 2}
	leaving := &policy.Pod{Ref: ref("leaving"), UID: "3", Node: "there", Addrs: addr, Created: 3, Terminating: true}
	starting := &policy.Pod{Ref: ref("starting"), UID: "4", Node: "here"}
	listed := &policy.Pod{Ref: ref("listed"), UID: "5", Node: "here", Addrs: addr}
	attached := func(pod policy.Ref, uid string) []policy.Attachment {
		return []policy.Attachment{{Link: "pwv1", Addrs: addr, Pod: pod, UID: uid}}
	}
	for name, c := range map[string]struct {
		pods        []*policy.Pod
		attachments []policy.Attachment
		want        *policy.Pod
	}{
		"the younger pod":       {pods: []*policy.Pod{old, young}, want: young},
		"not a terminating pod": {pods: []*policy.Pod{old, leaving}, want: old},
		"the attached pod, before the API shows it": {
			[]*policy.Pod{listed, young, starting}, attached(starting.Ref, "4"), starting,
		},
		"the attached pod, with no UID": {
			[]*policy.Pod{listed, starting}, attached(starting.Ref, ""), starting,
		},
		"not a namesake of the attached pod":       {[]*policy.Pod{listed, young}, attached(listed.Ref, "6"), nil},
		"not a local pod whose attachment is gone": {pods: []*policy.Pod{listed}},
		"by address, if the attachment names no pod": {
			[]*policy.Pod{listed, young}, attached(policy.Ref{}, ""), listed,
		},
	} {
		for range 2 {
			slices.Reverse(c.pods)
			if got := policy.NewView(policy.Cluster{Pods: c.pods}, "here", c.attachments).
				Owner(addr[0]); got != c.want {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
		}
	}
}

func TestPodMissingFromTheAPIIsClosedWhereAPolicyMightSelectIt(t *testing.T) {
	t.Parallel()
	open := &policy.Policy{Ref: ref("open"), Pods: app("web"), Isolates: [2]bool{policy.Ingress: true}}
	open.Rules[policy.Ingress] = []policy.Rule{{AnyPeer: true, AnyPort: true}}
	program := policy.Compile([]*policy.Policy{open})
	elements := program.Fill(policy.NewView(policy.Cluster{}, "here", []policy.Attachment{
		{Link: "covered", Pod: ref("gone")},
		{Link: "elsewhere", Pod: policy.Ref{Namespace: "other", Name: "gone"}},
	}))
	if accepts(program, elements, "covered", policy.Ingress, policy.Flow{}) {
		t.Error("ingress is open, though the pod's labels are unknown")
	}
	if !accepts(program, elements, "covered", policy.Egress, policy.Flow{}) ||
		!accepts(program, elements, "elsewhere", policy.Ingress, policy.Flow{}) {
		t.Error("a pod is closed where no policy could select it")
	}
}

func TestVacatedListsAddressesThatChangedHands(t *testing.T) {
	t.Parallel()
	pod := func(uid, addr string) *policy.Pod { return &policy.Pod{Ref: ref(uid), UID: uid, Addrs: addrs(addr)} }
	view := func(pods ...*policy.Pod) *policy.View { return policy.NewView(policy.Cluster{Pods: pods}, "", nil) }
	got := view(pod("stays", "10.0.0.1"), pod("heir", "10.0.0.2"), pod("new", "10.0.0.4")).
		Vacated(view(pod("stays", "10.0.0.1"), pod("replaced", "10.0.0.2"), pod("gone", "10.0.0.3")))
	slices.SortFunc(got, netip.Addr.Compare)
	if want := addrs("10.0.0.2", "10.0.0.3"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestExplainNamesThePolicyAndRule(t *testing.T) {
	t.Parallel()
	web := &policy.Pod{Ref: ref("web"), Node: "there", Labels: policy.Labels{"app": "web"}, Addrs: addrs("10.244.2.2")}
	db := &policy.Pod{Ref: ref("db"), Node: "here", Labels: policy.Labels{"app": "db"}, Addrs: addrs("10.244.1.2")}
	deny := &policy.Policy{Ref: ref("deny"), Isolates: [2]bool{policy.Ingress: true}}
	allow := &policy.Policy{Ref: ref("allow"), Pods: app("db"), Isolates: deny.Isolates}
	allow.Rules[policy.Ingress] = []policy.Rule{{}, {
		Peers: []policy.Peer{{Namespace: "shop", Pods: app("web")}},
		Ports: []policy.PortRange{{Protocol: policy.TCP, First: 5432, Last: 5432}},
	}}
	view := policy.NewView(policy.Cluster{Pods: []*policy.Pod{web, db}, Nodes: []policy.Node{here, there}}, "", nil)
	const (
		free   = "allowed: no egress policy selects the pod"
		noPod  = "allowed: not a pod, so no policy applies"
		denied = "denied: no ingress rule matches in shop/allow, shop/deny"
	)
	for _, c := range []struct {
		src             netip.Addr
		port            uint16
		egress, ingress string
	}{
		{web.Addrs[0], 5432, free, "allowed by shop/allow spec.ingress[1]"},
		{web.Addrs[0], 22, free, denied},
		{db.Addrs[0], 22, free, "allowed: a pod always reaches itself"},
		{here.Addrs[0], 22, noPod, "allowed: traffic from a pod's own node always passes"},
		{there.Addrs[0], 22, noPod, denied},
	} {
		v := policy.Explain([]*policy.Policy{deny, allow}, view, policy.Flow{
			Src: c.src, Dst: db.Addrs[0], Protocol: policy.TCP, Port: c.port,
		})
		if v.Egress.String() != c.egress || v.Ingress.String() != c.ingress || v.Allowed() != (c.ingress != denied) {
			t.Errorf("from %s to port %d: got %q and %q, want %q and %q",
				c.src, c.port, v.Egress, v.Ingress, c.egress, c.ingress)
		}
	}
}
