package calico

import (
	"context"
	"slices"
	"testing"
)

func TestTheSwitchGivesAllPoolsOneModeAndTellsTheOperatorFirst(t *testing.T) {
	const (
		plain       = `{"metadata": {"name": "plain"}, "spec": {"cidr": "10.1.0.0/16"}}`
		ipip        = `{"metadata": {"name": "ipip"}, "spec": {"cidr": "10.2.0.0/16", "ipipMode": "Always"}}`
		crossSubnet = `{"metadata": {"name": "done"}, "spec": {"cidr": "10.3.0.0/16", "vxlanMode": "CrossSubnet"}}`
		operator    = `{"spec": {"calicoNetwork": {"ipPools": [{"cidr": "10.3.0.0/16"},
			{"cidr": "10.2.0.0/16", "encapsulation": "IPIP"}]}}}`
		inInstallation = `[{"op":"test","path":"/spec/calicoNetwork/ipPools/1/cidr","value":"10.2.0.0/16"},` +
			`{"op":"add","path":"/spec/calicoNetwork/ipPools/1/encapsulation","value":"VXLANCrossSubnet"}]`
	)
	toMode := func(mode string) string {
		return `[{"op":"add","path":"/spec/ipipMode","value":"Never"},` +
			`{"op":"add","path":"/spec/vxlanMode","value":"` + mode + `"}]`
	}
	for _, c := range []struct {
		pools, installation, felix string
		want                       []string
	}{
		{pools: crossSubnet},
		{pools: plain, want: []string{toMode("CrossSubnet")}},
		{pools: plain + "," + ipip, want: []string{toMode("Always"), toMode("Always")}},
		{
			pools: ipip, felix: `{"spec": {"ipipEnabled": true, "vxlanEnabled": false}},
				{"spec": {"vxlanEnabled": true}}`,
			want: []string{
				`[{"op":"remove","path":"/spec/ipipEnabled"}]`, `[{"op":"remove","path":"/spec/vxlanEnabled"}]`,
				toMode("Always"),
			},
		},
		{
			pools: ipip + "," + crossSubnet, installation: operator,
			want: []string{inInstallation, toMode("CrossSubnet")},
		},
	} {
		s, err := PlanSwitch(t.Context(), func(_ context.Context, path string) ([]byte, error) {
			if path == API+"felixconfigurations" {
				return []byte(`{"items": [` + c.felix + `]}`), nil
			}
			if path != InstallationPath {
				return []byte(`{"items": [` + c.pools + `]}`), nil
			}
			if c.installation == "" {
				return nil, nil
			}
			return []byte(c.installation), nil
		})
		var got []string
		if s != nil {
			for _, patch := range s.Patches {
				got = append(got, patch.Do)
			}
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("for %s got %q and %v, want %q", c.pools, got, err, c.want)
		}
	}
}
