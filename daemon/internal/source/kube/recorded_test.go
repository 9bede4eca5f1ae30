package kube

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheKubeletsServerIsFoundPastMissingFilesAndFolders(t *testing.T) {
	dir := t.TempDir()
	config := filepath.Join(dir, "kubelet.conf")
	err := os.WriteFile(config, []byte(`apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: b, user: node}}]
clusters: [{name: a, cluster: {server: "https://a:6443"}}, {name: b, cluster: {server: "https://b:6443"}}]
users: [{name: node, user: {client-certificate: /not/mounted.pem}}]
`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	useless := []string{filepath.Join(dir, "missing"), dir}
	if got := recordedServer(useless); got != "" {
		t.Errorf("with no kubeconfig, the server is %q", got)
	}
	if got := recordedServer(append(useless, config)); got != "https://b:6443" {
		t.Errorf("the server is %q", got)
	}
}
