package testkit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/internal/lab"
)

// Request calls the API as the administrator. An answer outside 2xx is an error.
func (a *APIServer) Request(method, path, contentType, body string) ([]byte, error) {
	return a.request(http.Header{}, method, path, contentType, body)
}

// RequestAsNode is Request with a kubelet's identity.
func (a *APIServer) RequestAsNode(node, method, path, contentType, body string) ([]byte, error) {
	as := http.Header{"Impersonate-User": {"system:node:" + node}, "Impersonate-Group": {"system:nodes"}}
	return a.request(as, method, path, contentType, body)
}

func (a *APIServer) request(header http.Header, method, path, contentType, body string) ([]byte, error) {
	request, err := http.NewRequest(method, a.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	request.Header.Set("Authorization", "Bearer "+AdminToken)
	request.Header.Set("Content-Type", contentType)
	response, err := a.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func (a *APIServer) must(method, path, contentType, body string) []byte {
	a.t.Helper()
	answer, err := a.Request(method, path, contentType, body)
	lab.Must(a.t, "calling the API", err)
	return answer
}

// Create posts an object, in YAML or JSON, to a collection such as "/api/v1/nodes".
func (a *APIServer) Create(collection, object string) {
	a.t.Helper()
	a.must(http.MethodPost, collection, "application/yaml", object)
}

// Patch sends a JSON merge patch.
func (a *APIServer) Patch(path, patch string) {
	a.t.Helper()
	a.must(http.MethodPatch, path, "application/merge-patch+json", patch)
}

// Delete deletes an object at once.
func (a *APIServer) Delete(path string) {
	a.t.Helper()
	a.must(http.MethodDelete, path+"?gracePeriodSeconds=0", "", "")
}

// Get reads an object or a list.
func Get[T any](a *APIServer, path string) T {
	a.t.Helper()
	var object T
	lab.Must(a.t, "decoding "+path, json.Unmarshal(a.must(http.MethodGet, path, "", ""), &object))
	return object
}

// Apply creates or updates each document of a manifest.
func (a *APIServer) Apply(manifest string) {
	a.t.Helper()
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var o metav1.PartialObjectMetadata
		lab.Must(a.t, "decoding a manifest", yaml.Unmarshal([]byte(document), &o))
		if o.Kind == "" {
			continue
		}
		path := "/apis/" + o.APIVersion
		if o.APIVersion == "v1" {
			path = "/api/v1"
		}
		if o.Namespace != "" {
			path += "/namespaces/" + o.Namespace
		}
		resource := strings.ToLower(o.Kind) + "s"
		if stem, ok := strings.CutSuffix(resource, "ys"); ok {
			resource = stem + "ies"
		}
		a.must(http.MethodPatch, path+"/"+resource+"/"+o.Name+"?fieldManager=test&force=true",
			"application/apply-patch+yaml", document)
	}
}

// InstallPodway applies conf/podway.yaml, for its account, rights and admission policy.
func (a *APIServer) InstallPodway() {
	a.t.Helper()
	manifest, err := os.ReadFile(filepath.Join(Root(), "conf", "podway.yaml"))
	lab.Must(a.t, "reading the manifest", err)
	a.Apply(string(manifest))
}

// DaemonKubeconfig returns a kubeconfig with exactly the rights of the
// DaemonSet's pod on a node. It needs InstallPodway.
func (a *APIServer) DaemonKubeconfig(node string) string {
	a.t.Helper()
	pod := "podway-" + node
	a.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: kube-system},
  spec: {nodeName: %s, hostNetwork: true, serviceAccountName: podway, containers: [{name: podwayd, image: podway}]}}`,
		pod, node))
	return a.tokenKubeconfig("podway", "boundObjectRef: {apiVersion: v1, kind: Pod, name: "+pod+"}")
}

// AccountKubeconfig returns a kubeconfig with exactly the rights of a service account in kube-system.
func (a *APIServer) AccountKubeconfig(account string) string {
	a.t.Helper()
	return a.tokenKubeconfig(account, "")
}

// AllowKubelets gives RequestAsNode the rights of a kubelet.
func (a *APIServer) AllowKubelets() {
	a.t.Helper()
	a.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: kubelets},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node"},
  subjects: [{kind: Group, name: "system:nodes"}]}`)
}

func (a *APIServer) tokenKubeconfig(account, binding string) string {
	a.t.Helper()
	var request authenticationv1.TokenRequest
	answer := a.must(http.MethodPost, "/api/v1/namespaces/kube-system/serviceaccounts/"+account+"/token",
		"application/yaml", "spec: {expirationSeconds: 86400, "+binding+"}")
	lab.Must(a.t, "decoding a token", json.Unmarshal(answer, &request))
	return a.Kubeconfig(request.Status.Token)
}

// NodeObject returns a Node as a kubelet and the controller manager would leave it.
func NodeObject(name string, addrs []netip.Addr, ranges []netip.Prefix) corev1.Node {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, r := range ranges {
		node.Spec.PodCIDR = cmp.Or(node.Spec.PodCIDR, r.String())
		node.Spec.PodCIDRs = append(node.Spec.PodCIDRs, r.String())
	}
	for _, addr := range addrs {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{
			Type: corev1.NodeInternalIP, Address: addr.String(),
		})
	}
	return node
}

// AddNode registers a Node.
func (a *APIServer) AddNode(name string, addrs []netip.Addr, ranges []netip.Prefix) {
	a.t.Helper()
	node, err := json.Marshal(NodeObject(name, addrs, ranges))
	lab.Must(a.t, "encoding a Node", err)
	a.Create("/api/v1/nodes", string(node))
}

// WaitEvent waits for a Warning Event on a Node whose message holds all the words.
func (a *APIServer) WaitEvent(node string, words ...string) {
	a.t.Helper()
	lab.Eventually(a.t, fmt.Sprintf("an Event on %s says %q", node, words), func() error {
		var seen []string
		for _, event := range Get[corev1.EventList](a,
			"/api/v1/events?fieldSelector=type=Warning,involvedObject.kind=Node,involvedObject.name="+node).Items {
			if ContainsAll(event.Message, words...) {
				return nil
			}
			seen = append(seen, event.Message)
		}
		return fmt.Errorf("there are only %q", seen)
	})
}

// ContainsAll reports whether the text holds all the words.
func ContainsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}
