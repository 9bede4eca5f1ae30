package flannel

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/model/foreign"
)

// manifest is the config in flannel's own manifest.
const manifest = `{"name": "cbr0", "cniVersion": "1.0.0", "plugins": [
	{"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

func TestConflists(t *testing.T) {
	moved := usualLayout
	moved.Network, moved.Bridge, moved.SubnetFile = "net", "br9", "/s"
	for text, want := range map[string]*foreign.Layout{
		manifest:                              &usualLayout,
		`{"name": "cbr0", "type": "flannel"}`: &usualLayout,
		`{"name": "net", "type": "flannel", "subnetFile": "/s", "delegate": {"bridge": "br9"}}`: &moved,
		`{"name": "podman", "plugins": [{"type": "bridge"}]}`:                                   nil,
		`{"name": "cbr0", "plugins": [`:                                                         nil,
	} {
		got, ok := parseConflist("10-net.conflist", []byte(text))
		if ok != (want != nil) || ok && got != (foreign.Conflist{Layout: *want}) {
			t.Errorf("%s\ngave %v, %t; want %v", text, got, ok, want)
		}
	}
	got, _ := parseConflist("", []byte(`{"name": "cbr0", "type": "flannel", "delegate": {"type": "ipvlan"}}`))
	if !strings.Contains(got.Obstacle, "ipvlan") {
		t.Errorf("ipvlan is no obstacle: %+v", got)
	}
}

func TestSettingsComeFromTheConfigMapOfEitherNamespace(t *testing.T) {
	got := readSettings(t.Context(), func(_ context.Context, path string) ([]byte, error) {
		if !strings.Contains(path, "/kube-system/") {
			return nil, nil
		}
		return []byte(`{"data": {"net-conf.json": "{\"Network\": \"10.42.0.0/16\", \"Backend\": {\"Port\": 9}}"}}`), nil
	})
	if fmt.Sprint(got.Networks, got.Port) != "[10.42.0.0/16] 9" {
		t.Errorf("got %+v", got)
	}
}

func TestSubnetFileComesBackTheSame(t *testing.T) {
	const file = "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_IPV6_NETWORK=fd00::/56\nFLANNEL_SUBNET=10.42.1.1/24\n" +
		"FLANNEL_IPV6_SUBNET=fd00:0:0:1::1/64\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
	if got := formatSubnet(parseSubnet(strings.ReplaceAll(file, "\n", "\r\n"))); got != file {
		t.Errorf("got\n%s", got)
	}
}

func TestAnnotationsKeepTheirSpelling(t *testing.T) {
	for backend, data := range map[string]string{
		"vxlan": `{"VNI":7,"VtepMAC":"0a:1b:2c:3d:4e:5f"}`, "host-gw": "null",
	} {
		want := map[string]string{
			"example.com/kube-subnet-manager": "true", "example.com/backend-type": backend,
			"example.com/public-ip": "192.0.2.1", "example.com/backend-data": data,
		}
		if got := annotations(recognise("", want)); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
