//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

var flannelPlugin = os.Getenv("PODWAY_LAB_FLANNEL_PLUGIN")

func TestCRIOFromFlannel(t *testing.T) {
	needCRIO(t)
	if flannelPlugin == "" {
		t.Skip(`this needs flannel's own programs; see "make e2e-crio" in docs/development.md`)
	}
	c := kubelab.Start(t, kubelab.Options{
		Stack: lab.DualStack, PodCIDRs: lab.Prefixes("10.244.0.0/16", "fd00:10:244::/56"),
	})
	s := newScene(t, c)
	s.startRealFlannel()
	c.Helm("takeOver=flannel")
	c.StartProxy(kubelab.IPTables)
	s.startPods()
	s.await("the helpers run", func() error {
		_, err := s.migrate("--dry-run")
		return err
	})
	traffic := s.openConnections()
	n := s.node("node1")
	adopted, returned := s.podWithHostPort("adopted", 8091), s.podWithHostPort("returned", 8092)

	s.mustMigrate()
	traffic.Check("the move")
	born := s.podWithHostPort("born", 8093)
	s.restartCRIO(n)
	s.deleteLeavingNothing(adopted)
	hostPort(s)

	s.mustMigrate("--rollback")
	traffic.Check("the rollback")
	s.restartCRIO(n)
	s.pass(trips(s.outside, n.Addrs, 8093, born, false)...)
	s.deleteLeavingNothing(born)
	s.deleteLeavingNothing(returned)
	traffic.Check("the end")
}

// Calico's plugin needs the API server for DEL, with a token that only calico-node renews.
func TestCRIOFromCalico(t *testing.T) {
	needCRIO(t)
	s := newCalicoScene(t, lab.DualStack, calicolab.Install{Backend: calicolab.VXLAN})
	s.start(kubelab.IPTables)
	n := s.node("node1")
	adopted, returned := s.podWithHostPort("adopted", 8091), s.podWithHostPort("returned", 8092)
	last := s.podWithHostPort("last", 8094)

	s.mustMigrate("--node", n.Name)
	s.traffic.Check("the move")
	born := s.podWithHostPort("born", 8093)
	s.restartCRIO(n)
	n.Shell(`sed -i.valid -E 's/(token: *"?)/\1expired/' ` + calicolab.Kubeconfig)
	s.deleteLeavingNothing(adopted)
	n.Shell(fmt.Sprintf("mv %[1]s.valid %[1]s", calicolab.Kubeconfig))

	// Between the halves of a return the node has both configs, and CRI-O's GC deletes the pods of the second.
	s.killMigrateAt("starting calico-node", "--rollback")
	s.awaitReadySet("calico-node")
	lab.Must(t, "listing the configs", holds(n.Shell("ls /etc/cni/net.d"), "10-calico.conflist", "10-podway.conflist"))
	s.restartCRIO(n)
	s.mustMigrate("--rollback")
	s.traffic.Check("the rollback")
	s.restartCRIO(n)
	s.pass(trips(s.outside, n.Addrs, 8093, born, false)...)
	for _, p := range []peer{born, returned} {
		s.deleteLeavingNothing(p)
		for _, addr := range p.addrs {
			s.await("Calico frees "+addr.String(), func() error {
				if holder, held := s.holderOf(addr); held {
					return fmt.Errorf("%v has it", holder)
				}
				return nil
			})
		}
	}

	s.mustMigrate()
	s.stopCollector()
	s.Kubectl("delete", "--namespace=kube-system", "daemonset/calico-node")
	s.Kubectl("delete", "--filename="+filepath.Join(calicolab.Real, "crds"))
	n.Shell("rm /opt/cni/bin/calico* " + calicolab.Kubeconfig)
	s.Helm("takeOver=none")
	s.AwaitRollout()
	s.restartCRIO(n)
	s.deleteLeavingNothing(last)
	s.traffic.Check("the end of Calico")
}

// podWithHostPort starts it on node1.
func (s *scene) podWithHostPort(name string, port uint16) peer {
	s.Apply(pod(name, name, "node1", tester+fmt.Sprintf(", ports: [{containerPort: %[1]d, hostPort: %[2]d}, "+
		"{containerPort: %[1]d, hostPort: %[2]d, protocol: UDP}]", report.Port, port), ""))
	p := s.pods(name, 1)[0]
	s.passSoon(trips(s.outside, s.node(p.node).Addrs, port, p, false)...)
	return p
}

// realFlannelSet has no image, and runs flanneld and iptables from the node's files.
const realFlannelSet = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds, namespace: kube-system}
spec:
  selector: {matchLabels: {app: flannel}}
  template:
    metadata: {labels: {app: flannel}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
      - name: kube-flannel
        image: "pause:lab"
        command: [/bin/bash, -ec]
        args:
        - |
          echo '{"Network": %q, "EnableIPv6": true, "IPv6Network": %q, "Backend": {"Type": "vxlan"}}' >/net.json
          PATH=/usr/sbin:/usr/bin exec /flanneld --ip-masq --kube-subnet-mgr --net-config-path=/net.json \
            --kubeconfig-file=/run/flannel/kubeconfig
        env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
        volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: usr, mountPath: /bin, subPath: bin, readOnly: true}
        - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
        - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
        - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
        - {name: flanneld, mountPath: /flanneld, readOnly: true}
        - {name: run, mountPath: /run/flannel}
      volumes:
      - {name: usr, hostPath: {path: /usr}}
      - {name: alternatives, hostPath: {path: /etc/alternatives}}
      - {name: flanneld, hostPath: {path: %q}}
      - {name: run, hostPath: {path: /run/flannel}}
`

// startRealFlannel runs flanneld with flannel's own plugin and config.
func (s *scene) startRealFlannel() {
	const conflist = `{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [
		{"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`
	plugins := s.buildReferencePlugins()
	for _, n := range s.Nodes {
		n.Shell(fmt.Sprintf(`mkdir -p /opt/cni/bin /etc/cni/net.d /run/flannel
			cp %s* /opt/cni/bin; cp %s/kubeconfig /run/flannel`, plugins, n.Dir))
		n.Shell(fmt.Sprintf(`cp %q /opt/cni/bin/flannel; printf %%s '%s' >/etc/cni/net.d/10-flannel.conflist`,
			flannelPlugin, conflist))
	}
	s.Apply(fmt.Sprintf(realFlannelSet, s.PodCIDRs[0], s.PodCIDRs[1], calicolab.RealFlanneld))
	for _, n := range s.Nodes {
		n.Forward() // flannel leaves that to the host
	}
}
