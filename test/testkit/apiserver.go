package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
)

// The needs of StartAPIServer.
var (
	Etcd          = Tool("etcd")
	KubeAPIServer = Tool("kube-apiserver")
)

// AdminToken has every right.
const AdminToken = "admin"

// APIServer is a real etcd and kube-apiserver with RBAC, and no controller.
type APIServer struct {
	// URL is where nodes reach it.
	URL string
	// Process is the kube-apiserver, for tests that stop or freeze it.
	Process *lab.Process

	t     testing.TB
	host  *lab.Host
	dir   string
	flags []string
	http  *http.Client
}

// StartAPIServer runs one on a host, at one of its addresses. Later flags
// override earlier ones; the service range is 10.96.0.0/12 or fd00:10:96::/108.
func StartAPIServer(t testing.TB, host *lab.Host, addr netip.Addr, flags ...string) *APIServer {
	t.Helper()
	a := &APIServer{URL: "https://" + netip.AddrPortFrom(addr, 6443).String(), t: t, host: host, dir: t.TempDir()}
	a.http = &http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		DialContext: host.DialContext, MaxIdleConnsPerHost: 32,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // the test's own server
	}}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.Must(t, "making a key", err)
	der, err := x509.MarshalECPrivateKey(key)
	lab.Must(t, "encoding the key", err)
	keyFile := a.write("accounts.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
	services := "10.96.0.0/12"
	if addr.Is6() {
		services = "fd00:10:96::/108"
	}
	a.flags = append([]string{
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir=" + a.dir, "--bind-address=::",
		"--advertise-address=" + addr.String(),
		"--token-auth-file=" + a.write("tokens.csv", []byte(AdminToken+",admin,admin,system:masters\n")),
		"--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
		"--service-cluster-ip-range=" + services, "--enable-priority-and-fairness=false",
	}, flags...)
	host.Start(exec.Command(Path("etcd"), "--data-dir", filepath.Join(a.dir, "etcd"), "--unsafe-no-fsync",
		"--log-level=error",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380"))
	a.Start()
	return a
}

// Start starts the kube-apiserver again after Stop, and waits until it is ready.
func (a *APIServer) Start() {
	a.t.Helper()
	a.Process = a.host.Start(exec.Command(Path("kube-apiserver"), a.flags...))
	for _, path := range []string{
		"/livez", "/readyz", "/api/v1/namespaces/default/services/kubernetes", "/api/v1/namespaces/kube-system",
	} {
		lab.Within(a.t, 3*lab.Patience, "the API server serves "+path, func() error {
			if a.Process.Exited() {
				a.t.Fatalf("kube-apiserver ended")
			}
			_, err := a.Request(http.MethodGet, path, "", "")
			return err
		})
	}
}

// Stop kills the kube-apiserver. etcd keeps its data.
func (a *APIServer) Stop() { _ = a.Process.Stop(syscall.SIGKILL) }

// Kubeconfig returns the path of a kubeconfig that uses a token.
func (a *APIServer) Kubeconfig(token string) string {
	a.t.Helper()
	return a.write("kubeconfig-"+rand.Text(), fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: lab, user: {token: %q}}]
`, a.URL, token))
}

func (a *APIServer) write(name string, data []byte) string {
	a.t.Helper()
	path := filepath.Join(a.dir, name)
	lab.Must(a.t, "writing "+name, os.WriteFile(path, data, 0o600))
	return path
}
