package kube

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/owned"
)

// ConvertNode cuts a Node down. What it cannot understand it leaves out and
// describes in Invalid, so that one bad value costs no more than itself.
func ConvertNode(o *corev1.Node) *cluster.Node {
	n := &cluster.Node{Name: o.Name, Created: o.CreationTimestamp.Unix()}
	var faults []string
	note := func(key string, err error) {
		if err != nil {
			faults = append(faults, key+": "+err.Error())
		}
	}
	key, cidrs := "spec.podCIDRs", o.Spec.PodCIDRs
	if len(cidrs) == 0 && o.Spec.PodCIDR != "" {
		key, cidrs = "spec.podCIDR", []string{o.Spec.PodCIDR}
	}
	for _, text := range cidrs {
		r, err := cluster.ParseCIDR(text)
		note(key, err)
		if len(n.Ranges) == 2 || len(n.Ranges) == 1 && r.IsValid() && n.Ranges[0].Addr().Is6() == r.Addr().Is6() {
			note(key, fmt.Errorf("%.80q is a second range of its family; a node has at most one of each", text))
		} else if r.IsValid() {
			n.Ranges = append(n.Ranges, r)
		}
	}
	for _, address := range o.Status.Addresses {
		switch a, err := cluster.ParseAddr(address.Address); {
		case address.Type == corev1.NodeInternalIP && err != nil:
			note("status.addresses", err)
		case address.Type == corev1.NodeInternalIP && !slices.Contains(n.InternalIPs, a):
			n.InternalIPs = append(n.InternalIPs, a)
		case address.Type == corev1.NodeExternalIP && err == nil:
			n.ExternalIPs = append(n.ExternalIPs, a)
		}
	}
	var err error
	if text, ok := o.Annotations[owned.NodeAnnotation]; ok {
		n.Announcement, err = cluster.ParseAnnouncement(text)
		n.Announced = err == nil
		note("annotation "+owned.NodeAnnotation, err)
	}
	if text, ok := o.Annotations[owned.EndpointAnnotation]; ok {
		n.Endpoint, err = cluster.ParseAddr(text)
		note("annotation "+owned.EndpointAnnotation, err)
	}
	if text, ok := o.Annotations[owned.IfaceAnnotation]; ok {
		n.Uplinks, err = cluster.ParseUplinks(text)
		note("annotation "+owned.IfaceAnnotation, err)
	}
	if text, ok := o.Annotations[owned.MTUAnnotation]; ok {
		n.MTU, err = cluster.ParseMTU(text)
		note("annotation "+owned.MTUAnnotation, err)
	}
	if text, ok := o.Annotations[owned.InheritedAnnotation]; ok {
		n.Inherited, err = cluster.ParseInherited(text)
		note("annotation "+owned.InheritedAnnotation, err)
	}
	if text, ok := o.Annotations[owned.ReturnedAnnotation]; ok {
		n.Returned, err = cluster.ParseReturned(text)
		note("annotation "+owned.ReturnedAnnotation, err)
	}
	listed, err := cluster.ParseExtraRanges(o.Annotations[owned.ExtraRangesAnnotation])
	note("annotation "+owned.ExtraRangesAnnotation, err)
	n.SetExtraRanges(listed)
	n.BGP = cluster.BGPOverrides{
		ASN: o.Annotations[owned.BGPASNAnnotation], Peers: o.Annotations[owned.BGPPeersAnnotation],
	}
	n.Readiness, n.Exclusion = readiness(o), exclusion(o)
	n.Cordoned = o.Spec.Unschedulable
	n.Invalid = strings.Join(faults, "; ")
	return n
}

func readiness(o *corev1.Node) cluster.Readiness {
	for _, c := range o.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			return cluster.Ready
		}
		if c.Type == corev1.NodeReady {
			return cluster.NotReady
		}
	}
	return cluster.Unreported
}

// exclusion follows Kubernetes' own service controller, and adds the shutdown that kubelet reports.
func exclusion(o *corev1.Node) cluster.Exclusion {
	if value, ok := o.Labels[cluster.ExcludeLabel]; ok && value != "false" {
		return cluster.ExcludedByLabel
	}
	scaledDown := slices.ContainsFunc(o.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == "ToBeDeletedByClusterAutoscaler"
	})
	shuttingDown := slices.ContainsFunc(o.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && strings.Contains(c.Message, "node is shutting down")
	})
	if o.DeletionTimestamp != nil || scaledDown || shuttingDown {
		return cluster.Leaving
	}
	return cluster.NotExcluded
}
