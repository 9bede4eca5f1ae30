package kubelab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/podway/podway/internal/lab"
)

// adminToken serves every component. Nothing outside the lab can reach the API server.
const adminToken = "lab-admin"

// Certificate returns a self-signed certificate and its key, in PEM.
func Certificate(t lab.T, name string, addrs ...netip.Addr) (cert, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.Must(t, "making a key", err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	for _, addr := range addrs {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	}
	cert, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	lab.Must(t, "making a certificate", err)
	key, err = x509.MarshalECPrivateKey(private)
	lab.Must(t, "encoding a key", err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{
		Type: "EC PRIVATE KEY", Bytes: key,
	})
}

// HTTPClient returns a client whose connections start on a host, and which trusts one certificate.
func HTTPClient(from *lab.Host, cert []byte, serverName string) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return &http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: serverName},
		DialContext: func(ctx context.Context, network, addr string) (conn net.Conn, err error) {
			err = from.Do(func() (err error) {
				conn, err = (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, addr)
				return err
			})
			return conn, err
		},
	}}
}

func (c *Cluster) kubeconfig() []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
clusters: [{name: lab, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: admin, user: {token: %s}}]
`, c.APIServer, base64.StdEncoding.EncodeToString(c.cert), adminToken)
}

func (c *Cluster) startControlPlane() {
	addr := netip.MustParseAddrPort(strings.TrimPrefix(c.APIServer, "https://")).Addr()
	c.cert, c.key = Certificate(c.t, "kubernetes.default.svc", addr, c.ServiceCIDR[0].Addr().Next())
	c.token = adminToken
	c.client = HTTPClient(c.Control, c.cert, "")
	c.Kubeconfig = c.write(filepath.Join(c.Dir, "kubeconfig"), c.kubeconfig())
	c.write(filepath.Join(c.Dir, "cert.pem"), c.cert)
	c.write(filepath.Join(c.Dir, "key.pem"), c.key)
	c.write(filepath.Join(c.Dir, "tokens.csv"), []byte(adminToken+",admin,admin,system:masters\n"))

	c.serve("etcd", "--data-dir=etcd", "--logger=zap", "--log-level=error")
	flags := []string{
		"--etcd-servers=http://127.0.0.1:2379", "--advertise-address=" + addr.String(),
		"--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--token-auth-file=tokens.csv",
		"--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-cluster-ip-range=" + Join(c.ServiceCIDR),
		"--authorization-mode=RBAC", "--kubelet-preferred-address-types=InternalIP",
		"--enable-priority-and-fairness=false",
	}
	if c.Aggregation {
		flags = append(flags, "--enable-aggregator-routing", "--proxy-client-cert-file=cert.pem",
			"--proxy-client-key-file=key.pem", "--requestheader-client-ca-file=cert.pem",
			"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
			"--requestheader-extra-headers-prefix=X-Remote-Extra-")
	}
	c.serve("kube-apiserver", flags...)
}

func (c *Cluster) awaitControlPlane() {
	Await(c.t, "the API server is ready", func() error {
		_, err := c.request("/readyz")
		return err
	})
	common := []string{
		"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200",
		"--kube-api-burst=400",
	}
	c.serve("kube-scheduler", common...)
	// A busy machine must not make nodes look dead.
	manager := append(common, "--root-ca-file=cert.pem", "--service-account-private-key-file=key.pem",
		"--node-monitor-grace-period=5m",
		"--flex-volume-plugin-dir=volume-plugins")
	if !c.NoRanges {
		manager = append(manager, "--allocate-node-cidrs", "--cluster-cidr="+Join(c.PodCIDRs))
	}
	c.serve("kube-controller-manager", manager...)
}

func (c *Cluster) serve(program string, args ...string) {
	cmd := exec.Command("sh", append([]string{"-c", `exec "$0" "$@" >"$0.log" 2>&1`, program}, args...)...)
	cmd.Dir = c.Dir
	c.Control.Start(cmd)
}
