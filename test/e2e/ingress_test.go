//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

const ingressManifest = `---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: traefik, namespace: default}]
---
apiVersion: v1
kind: Secret
metadata: {name: shop}
type: kubernetes.io/tls
data: {tls.crt: %s, tls.key: %s}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations: {traefik.ingress.kubernetes.io/router.tls: "true"}
spec:
  tls: [{hosts: [shop.example], secretName: shop}]
  rules:
    - host: shop.example
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {name: tcp}}}}]}
`

// startTraefik runs it on node3, with an Ingress in front of the Service of that name, and returns its certificate.
func (s *scene) startTraefik(backend string) (cert []byte) {
	cert, key := kubelab.Certificate(s.t, "shop.example")
	s.Apply(fmt.Sprintf(ingressManifest, base64.StdEncoding.EncodeToString(cert),
		base64.StdEncoding.EncodeToString(key), backend) +
		pod("traefik", "traefik", "node3", `name: traefik, image: "tester:lab", `+
			`command: [/traefik, --providers.kubernetesingress, `+
			`"--entrypoints.websecure.address=:8443", --global.checknewversion=false], `+
			`ports: [{containerPort: 8443, hostPort: 443}], `+
			`volumeMounts: [{name: program, mountPath: /traefik, readOnly: true}]`,
			fmt.Sprintf("serviceAccountName: traefik\n  volumes: [{name: program, hostPath: {path: %q}}]",
				s.Program("traefik"))))
	s.pods("traefik", 1)
	return cert
}

// awaitIngress waits until a host gets the backend's answer, trusting no other certificate.
func (s *scene) awaitIngress(from *lab.Host, cert []byte, addr netip.Addr, backend string) {
	s.t.Helper()
	client := kubelab.HTTPClient(from, cert, "shop.example")
	s.await("Traefik serves the Ingress at "+addr.String(), func() error {
		request, err := http.NewRequest(http.MethodGet, "https://"+hostAndPort(addr, 443), nil)
		if err != nil {
			return err
		}
		request.Host = "shop.example"
		body, err := kubelab.Send(client, request)
		if err != nil {
			return err
		}
		return holds(string(body), fmt.Sprintf(`"Server":%q`, backend))
	})
}

// Traefik reads the Secret through the API server's ClusterIP. Where pods
// cannot reach that, it serves its default certificate instead.
func ingressServesItsOwnCertificate(s *scene) {
	cert := s.startTraefik("backend-node1")
	for _, addr := range s.node("node3").Addrs {
		s.awaitIngress(s.Outside, cert, addr, "backend-node1")
	}
}

// serviceLB returns a pod like those of k3s's ServiceLB: it holds the
// Service's port on its node, and forwards to the ClusterIP inside the pod.
func serviceLB(node string, clusterIPs []netip.Addr) string {
	rules := "add table inet lb; add chain inet lb pre { type nat hook prerouting priority -100; }; " +
		"add chain inet lb post { type nat hook postrouting priority 100; }; add rule inet lb post ct status dnat " +
		"masquerade"
	for family, addr := range clusterIPs {
		rules += fmt.Sprintf("; add rule inet lb pre tcp dport 3010 dnat %s to %s",
			[]string{"ip", "ip6"}[family], hostAndPort(addr, 3010))
	}
	return pod("svclb-"+node, "svclb", node,
		tester+fmt.Sprintf(`, command: [sh, -c, "nft '%s' && exec tester"], `, rules)+
			`ports: [{containerPort: 3010, hostPort: 3010}], securityContext: {capabilities: {add: [NET_ADMIN]}}`,
		`securityContext: {sysctls: [{name: net.ipv4.ip_forward, value: "1"}, `+
			`{name: net.ipv6.conf.all.forwarding, value: "1"}]}`)
}

func loadBalancerAsOnK3s(s *scene) {
	s.Apply(service("shop", "type: LoadBalancer, selector: {name: backend-node1}, ports: [{port: 3010, targetPort: "+
		"3000, nodePort: 30003}]"))
	var manifest string
	for _, n := range s.Nodes {
		manifest += serviceLB(n.Name, s.clusterIPs("shop"))
	}
	s.Apply(manifest)
	s.pods("svclb", len(s.Nodes))
	backend := s.backends()[0]
	for _, n := range s.Nodes {
		for _, port := range []uint16{30003, 3010} {
			s.passSoon(slices.DeleteFunc(trips(s.outside, n.Addrs, port, backend, false), func(t trip) bool {
				return t.network != "tcp"
			})...)
		}
	}
}
