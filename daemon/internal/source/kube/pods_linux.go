package kube

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/netconf"
)

// RunningPod is what a Pod object says of a pod's attachment.
type RunningPod struct {
	netconf.Pod
	Addrs       []netip.Addr
	HostPorts   []netconf.HostPort
	Annotations map[string]string
}

// PodsByAddress returns the pods of a node that have a network of their own.
func (c *Client) PodsByAddress(ctx context.Context, node string) (map[netip.Addr]RunningPod, error) {
	var list corev1.PodList
	err := c.Core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+node).Timeout(RequestTimeout).
		Do(ctx).Into(&list)
	if err != nil {
		return nil, fmt.Errorf("listing the pods of node %s: %w", node, err)
	}
	// A pod that has ended may still show an address that a younger one has now.
	slices.SortFunc(list.Items, func(a, b corev1.Pod) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	pods := map[netip.Addr]RunningPod{}
	for _, o := range list.Items {
		addr, err := cluster.ParseAddr(o.Status.PodIP)
		ended := o.Status.Phase == corev1.PodSucceeded || o.Status.Phase == corev1.PodFailed
		if err == nil && !o.Spec.HostNetwork && !ended {
			name := netconf.Pod{Namespace: o.Namespace, Name: o.Name}
			pods[addr] = RunningPod{name, addrsOf(o.Status), hostPortsOf(o.Spec), o.Annotations}
		}
	}
	return pods, nil
}

func addrsOf(status corev1.PodStatus) (addrs []netip.Addr) {
	for _, ip := range status.PodIPs {
		if addr, err := cluster.ParseAddr(ip.IP); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func hostPortsOf(spec corev1.PodSpec) (ports []netconf.HostPort) {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, p := range container.Ports {
			hostIP, _ := netip.ParseAddr(p.HostIP)
			if p.HostPort != 0 {
				ports = append(ports, netconf.HostPort{
					Protocol: netconf.Protocol(strings.ToLower(string(p.Protocol))), HostIP: hostIP,
					HostPort: uint16(p.HostPort), ContainerPort: uint16(p.ContainerPort),
				})
			}
		}
	}
	return ports
}
