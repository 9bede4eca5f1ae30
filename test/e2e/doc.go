// Package e2e tests Podway as an operator meets it: installed from its manifest
// or chart, under real kubelets, containerd, kube-proxy and CoreDNS. Run it
// with "make e2e".
package e2e
