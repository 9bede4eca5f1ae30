package calico

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/foreign"
)

// InstallationPath is that of the object from which Calico's operator makes all others.
const InstallationPath = "/apis/operator.tigera.io/v1/installations/default"

// The values of a pool's vxlanMode and ipipMode.
const (
	modeNever       = "Never"
	modeAlways      = "Always"
	modeCrossSubnet = "CrossSubnet"
)

// toSwitch returns Calico's pools that are routed by BGP, with IPIP or without.
func toSwitch(pools []Pool) []Pool {
	return slices.DeleteFunc(slices.Clone(pools), func(p Pool) bool {
		return p.Fault != nil || p.IsPodways() || p.Spec.usesVXLAN()
	})
}

// switchedMode is that of a pool that has VXLAN already, since all must agree. Otherwise it tunnels wherever IPIP
// did, and leaves the direct paths between neighbours as they are.
func switchedMode(pools []Pool) string {
	mode := modeCrossSubnet
	for _, p := range pools {
		if p.Spec.usesVXLAN() && !p.IsPodways() {
			return p.Spec.VXLANMode
		}
		if p.Spec.IPIPMode == modeAlways {
			mode = modeAlways
		}
	}
	return mode
}

// PlanSwitch returns what has Calico itself change all its pools to VXLAN. It returns nil if they have that.
func PlanSwitch(ctx context.Context, get foreign.Getter) (*foreign.Switch, error) {
	pools, err := ListPools(ctx, get)
	old, mode := toSwitch(pools), switchedMode(pools)
	if err != nil || len(old) == 0 {
		return nil, err
	}
	s := &foreign.Switch{Obstacle: switchObstacle(old)}
	s.Patches, err = overridePatches(ctx, get)
	if err != nil {
		return nil, err
	}
	// The operator comes before the pools, or it would undo the change to one. By itself it changes one only while
	// Calico's own API server runs.
	operator, err := installationPatches(ctx, get, old, mode)
	s.Patches = append(s.Patches, operator...)
	var names []string
	for _, p := range old {
		name := p.Metadata.Name
		names, s.Patches = append(names, name), append(s.Patches, foreign.Patch{
			Path: API + "ippools/" + name, Object: "ippools.crd.projectcalico.org " + name,
			Do: setModes(modeNever, mode), Undo: setModes(p.Spec.IPIPMode, p.Spec.VXLANMode),
		})
	}
	s.Change = fmt.Sprintf("the IPPool %s gets the vxlanMode %s", some(names), mode)
	if slices.ContainsFunc(old, Pool.usesIPIP) {
		s.Cost = "Calico takes each node's address off tunl0. That breaks the open connections which a node has made " +
			"to a pod on another node, or has passed on to one, as for a NodePort. Those between pods stay open."
	}
	return s, err
}

func (p Pool) usesIPIP() bool { return cmp.Or(p.Spec.IPIPMode, modeNever) != modeNever }

// overridePatches has Felix choose its tunnels by the pools. Some installers fix that choice, and Felix would then
// make no VXLAN device, or leave an address on tunl0 that Calico issues again.
func overridePatches(ctx context.Context, get foreign.Getter) (patches []foreign.Patch, err error) {
	configurations, err := list(ctx, get, API+"felixconfigurations")
	for _, c := range configurations {
		var spec struct{ IPIPEnabled, VXLANEnabled *bool }
		_ = json.Unmarshal(c.Spec, &spec) // Calico would not read a field of another type either
		remove := func(key string, value bool) {
			patches = append(patches, foreign.Patch{
				Path:   API + "felixconfigurations/" + c.Metadata.Name,
				Object: "felixconfigurations.crd.projectcalico.org " + c.Metadata.Name,
				Do:     fmt.Sprintf(`[{"op":"remove","path":"/spec/%s"}]`, key),
				Undo:   fmt.Sprintf(`[{"op":"add","path":"/spec/%s","value":%t}]`, key, value),
			})
		}
		if enabled := spec.IPIPEnabled; enabled != nil && *enabled {
			remove("ipipEnabled", true)
		}
		if enabled := spec.VXLANEnabled; enabled != nil && !*enabled {
			remove("vxlanEnabled", false)
		}
	}
	return patches, err
}

func switchObstacle(old []Pool) string {
	return fmt.Sprintf("IPPool %s is routed by BGP or IPIP, and Podway speaks only VXLAN to Calico's nodes; "+
		`"podwayctl migrate" has Calico switch to that first`, old[0].Metadata.Name)
}

// operation is one of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

func encode(operations ...operation) string {
	data, _ := json.Marshal(operations)
	return string(data)
}

func setModes(ipip, vxlan string) string {
	return encode(operation{"add", "/spec/ipipMode", cmp.Or(ipip, modeNever)},
		operation{"add", "/spec/vxlanMode", cmp.Or(vxlan, modeNever)})
}

func installationPatches(
	ctx context.Context, get foreign.Getter, old []Pool, mode string,
) (patches []foreign.Patch, err error) {
	data, err := get(ctx, InstallationPath)
	if data == nil {
		return nil, err
	}
	var installation struct {
		Spec struct {
			CalicoNetwork struct {
				IPPools []struct{ CIDR, Encapsulation string }
			}
		}
	}
	if err := json.Unmarshal(data, &installation); err != nil {
		return nil, fmt.Errorf("reading %s: %w", InstallationPath, err)
	}
	encapsulation := "VXLAN"
	if mode == modeCrossSubnet {
		encapsulation = "VXLANCrossSubnet"
	}
	for i, pool := range installation.Spec.CalicoNetwork.IPPools {
		cidr, _ := netip.ParsePrefix(pool.CIDR) // one that is invalid matches no pool
		if !slices.ContainsFunc(old, func(p Pool) bool { return p.Spec.CIDR == cidr }) {
			continue
		}
		set := func(value string) string {
			at := fmt.Sprint("/spec/calicoNetwork/ipPools/", i)
			return encode(operation{"test", at + "/cidr", pool.CIDR}, operation{"add", at + "/encapsulation", value})
		}
		patches = append(patches, foreign.Patch{
			Path: InstallationPath, Object: "installations.operator.tigera.io default",
			Do: set(encapsulation), Undo: set(cmp.Or(pool.Encapsulation, "None")),
		})
	}
	return patches, nil
}
