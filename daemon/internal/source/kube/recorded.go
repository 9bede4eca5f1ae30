package kube

import "k8s.io/client-go/tools/clientcmd"

// kubeletConfigs are where kubeadm and k3s record how a node reaches the API server.
// The chart mounts them only where no kube-proxy serves the server's ClusterIP.
var kubeletConfigs = []string{"/etc/kubernetes/kubelet.conf", "/var/lib/rancher/k3s/agent/kubelet.kubeconfig"}

// recordedServer returns the address in the first kubeconfig that has one, or "". It uses none of their credentials.
func recordedServer(paths []string) string {
	for _, path := range paths {
		config, err := clientcmd.LoadFromFile(path)
		if err != nil {
			continue
		}
		if current := config.Contexts[config.CurrentContext]; current != nil &&
			config.Clusters[current.Cluster] != nil {
			return config.Clusters[current.Cluster].Server
		}
	}
	return ""
}
