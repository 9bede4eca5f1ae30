//go:build bench

package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// 100 namespaces have 100 pods and 10 policies each. One pod of each is on the
// node, so that every namespace's sets are filled there.
const (
	namespaces, podsEach = 100, 100
	samples              = 40
	// pause lets the last sample's work end.
	pause = 100 * time.Millisecond
)

// specs select the local pod, app=app0, six times. One set holds every pod of the cluster.
func specs(ns int) []string {
	list := []string{
		denyAll,
		"podSelector: {}, policyTypes: [Egress], egress: [{to: [{namespaceSelector: {}}], ports: [{protocol: UDP, " +
			"port: 9}, {port: http}]}]",
		"podSelector: {}, ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: app9}}}], " +
			"ports: [{port: metrics}]}]",
		fmt.Sprintf("podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: team%d}}}], ports: "+
			"[{port: 443}]}]", ns%10),
		fmt.Sprintf("podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 172.16.%d.0/24, except: "+
			"[172.16.%[1]d.8/29]}}]}]", ns),
		"podSelector: {matchLabels: {app: app0}}, ingress: [{from: [{namespaceSelector: {}, podSelector: " +
			"{matchLabels: {access: granted}}}]}]",
	}
	for app := 1; app <= 4; app++ {
		list = append(list, fmt.Sprintf(
			"podSelector: {matchLabels: {app: app%d}}, ingress: [{from: [{podSelector: {matchLabels: {app: "+
				"app%d}}}], ports: [{port: %d}]}]", app, app+1, 8000+ns))
	}
	return list
}

func inParallel(count int, f func(i int)) {
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for i := worker; i < count; i += 8 {
				f(i)
			}
		})
	}
	workers.Wait()
}

// populate creates the pods in the API, and runs the node's share.
func populate(scenes []*scene, n *lab.Node) []*lab.Pod {
	inParallel(namespaces*podsEach, func(i int) {
		s, number := scenes[i/podsEach], i%podsEach
		node := fmt.Sprint("other", number)
		if number == 0 {
			node = n.Name
		}
		s.API.Create(podsOf(s.namespace), fmt.Sprintf(`{
			metadata: {name: pod%d,
				labels: {app: app%d, version: v1, pod-template-hash: h%d, app.kubernetes.io/part-of: %s}},
			spec: {nodeName: %s, containers: [{name: main, image: none,
				ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 9090}]}]}}`,
			number, number%10, i/10, s.namespace, node))
		if number > 0 {
			s.publish(s.namespace, fmt.Sprint("pod", number), []netip.Addr{
				netip.AddrFrom4([4]byte{10, 245, byte(number), byte(2 + i/podsEach)}),
			})
		}
	})
	var pods []*lab.Pod
	for _, s := range scenes {
		pod := n.NewPod(s.namespace + "/pod0")
		s.start(pod)
		pods = append(pods, pod)
	}
	return pods
}

// measure returns the sorted results of f.
func measure(count int, f func(i int) time.Duration) (results []time.Duration) {
	for i := range count {
		time.Sleep(pause)
		results = append(results, f(i))
	}
	slices.Sort(results)
	return results
}

func median(d []time.Duration) time.Duration { return d[len(d)/2] }

// until times a change, from before it is asked for until a probe has the wanted fate.
func until(b *testing.B, p probe, passes bool, change func()) time.Duration {
	start := time.Now()
	change()
	for time.Since(start) < lab.Patience {
		sent := time.Since(start)
		id := p.send()
		time.Sleep(2 * time.Millisecond)
		if !passes && !hasArrived(id) {
			time.Sleep(settle)
		}
		if hasArrived(id) == passes {
			return sent
		}
	}
	b.Fatalf("%s: passing never became %t", p, passes)
	return 0
}

func BenchmarkPolicy(b *testing.B) {
	site := lab.NewSite(b, lab.IPv4)
	n := site.AddNode(site.Near)
	c := testkit.NewCluster(b, site).Start()
	var scenes []*scene
	for i := range namespaces {
		s := newScene(b, c)
		c.API.Patch("/api/v1/namespaces/"+s.namespace,
			fmt.Sprintf(`{"metadata": {"labels": {"team": "team%d"}}}`, i%10))
		scenes = append(scenes, s)
	}
	pods := populate(scenes, n)
	timeAdds := func(prefix string) []time.Duration {
		return measure(samples, func(i int) time.Duration {
			pod := scenes[i].schedule(n, fmt.Sprint(prefix, i))
			time.Sleep(pause) // as a kubelet takes to make the sandbox
			start := time.Now()
			lab.Must(b, "adding a pod", pod.Add())
			took := time.Since(start)
			lab.Must(b, "deleting a pod", pod.Del())
			return took
		})
	}
	plainAdds := timeAdds("plain")

	inParallel(namespaces, func(i int) {
		for j, spec := range specs(i) {
			scenes[i].policy(fmt.Sprint("policy", j), "%s", spec)
		}
	})
	newTap(b, pods[1].Host)
	p := newTap(b, pods[0].Host).udp(pods[1].Addrs...)[0]
	label := func(i int) time.Duration {
		return until(b, p, i%2 == 0, func() {
			c.API.Patch(podsOf(scenes[0].namespace)+"/pod0",
				fmt.Sprintf(`{"metadata": {"labels": {"access": %q}}}`, []string{"granted", "revoked"}[i%2]))
		})
	}
	policy := func(i int) time.Duration {
		return until(b, p, i%2 == 0, func() {
			scenes[1].policy("policy0", denyAll+", ingress: [%s]", []string{"{}", ""}[i%2])
		})
	}
	// A policy that was written last and has taken effect shows that all have.
	converge(b, "the policies hold", nil, []probe{p})
	measure(2, policy)

	labels, policies, gatedAdds := measure(samples, label), measure(samples/2, policy), timeAdds("gated")
	repairs := measure(5, func(int) time.Duration {
		time.Sleep(time.Second)
		nft(n, "flush ruleset")
		start := time.Now()
		lab.Eventually(b, "the table is back", func() error {
			_, err := listSet(n, "isolated-ingress")
			return err
		})
		return time.Since(start)
	})
	peak := peakMiB(b, n)

	// Each cluster policy selects one local pod, and decides nothing about the probe.
	installDefinition(scenes[0])
	for i, s := range scenes {
		s.clusterPolicy("cluster", []string{"Admin", "Baseline"}[i%2], i, `
			ingress: [{action: Deny, from: [{namespaces: {matchLabels: {team: team%d}}}],
				protocols: [{tcp: {destinationPort: {number: 22}}}]}],
			egress: [{action: Pass, to: [{namespaces: {}}]}, {action: Deny, to: [{networks: [172.17.%d.0/24]}]}]`,
			i%10, i)
	}
	lab.Eventually(b, "the last cluster policy holds", func() error {
		rules, err := n.Try(testkit.Path("nft"), "list chain inet "+owned.PolicyTable+" baseline-egress")
		if err == nil && !strings.Contains(rules, scenes[namespaces-1].namespace) {
			err = errors.New("it has no rule")
		}
		return err
	})
	tieredLabels, tieredAdds := measure(samples, label), timeAdds("tiered")

	row := func(what string, d []time.Duration) {
		fmt.Printf("%-28s median %6.1f ms, slowest of %d %6.1f ms\n",
			what, median(d).Seconds()*1000, len(d), d[len(d)-1].Seconds()*1000)
	}
	row("label change", labels)
	row("policy change", policies)
	row("ADD with no policy", plainAdds)
	row("ADD with policies", gatedAdds)
	row("repair after a flush", repairs)
	fmt.Printf("%-28s %d MiB\n", "daemon's peak memory", peak)
	row("+100 cluster policies: label", tieredLabels)
	row("+100 cluster policies: ADD", tieredAdds)
	fmt.Printf("%-28s %d MiB\n", "+100 cluster policies: peak", peakMiB(b, n))
	for target, met := range map[string]bool{
		"a label change takes effect in under 200 ms": median(labels) < 200*time.Millisecond,
		"ADD takes under 50 ms more":                  median(gatedAdds)-median(plainAdds) < 50*time.Millisecond,
		"the rules return within a second":            median(repairs) < time.Second,
		"the daemon stays under 100 MiB":              peak < 100,
	} {
		if !met {
			b.Errorf("missed the target: %s", target)
		}
	}
}
