package flannel

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

const marker = "/kube-subnet-manager"

func keys(f *cluster.Foreign, v6 bool) (public, data string) {
	if v6 {
		return f.Prefix + "/public-ipv6", f.Prefix + "/backend-v6-data"
	}
	return f.Prefix + "/public-ip", f.Prefix + "/backend-data"
}

// recognise returns nil for a Node that flanneld would ignore. It leaves an end zero that it cannot read.
func recognise(_ string, annotations map[string]string) *cluster.Foreign {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		prefix, found := strings.CutSuffix(key, marker)
		if !found || annotations[key] != "true" {
			continue
		}
		f := &cluster.Foreign{Prefix: prefix, Backend: annotations[prefix+"/backend-type"]}
		for _, v6 := range []bool{false, true} {
			public, data := keys(f, v6)
			*f.End(v6) = parseEnd(f, annotations[public], annotations[data], v6)
		}
		return f
	}
	return nil
}

func parseEnd(f *cluster.Foreign, public, data string, v6 bool) cluster.ForeignEnd {
	addr, err := cluster.ParseAddr(public)
	if err != nil || addr.Is6() != v6 {
		return cluster.ForeignEnd{}
	}
	if f.Backend != cluster.BackendVXLAN {
		return cluster.ForeignEnd{Public: addr}
	}
	var tunnel struct {
		VNI     int
		VtepMAC string
	}
	if err := json.Unmarshal([]byte(data), &tunnel); err != nil {
		return cluster.ForeignEnd{}
	}
	mac, err := net.ParseMAC(tunnel.VtepMAC)
	if err != nil || len(mac) != 6 {
		return cluster.ForeignEnd{}
	}
	// Releases before 0.14 leave out the VNI.
	return cluster.ForeignEnd{Public: addr, VNI: max(tunnel.VNI, 1), MAC: [6]byte(mac)}
}

// annotations is the opposite of recognise.
func annotations(f *cluster.Foreign) map[string]string {
	annotations := map[string]string{f.Prefix + marker: "true", f.Prefix + "/backend-type": f.Backend}
	for _, v6 := range []bool{false, true} {
		end := f.End(v6)
		if !end.Public.IsValid() {
			continue
		}
		public, data := keys(f, v6)
		annotations[public], annotations[data] = end.Public.String(), "null"
		if f.Backend == cluster.BackendVXLAN {
			// flanneld finds the MAC by cutting this text, so its spelling matters.
			annotations[data] = fmt.Sprintf(`{"VNI":%d,"VtepMAC":"%s"}`, end.VNI, net.HardwareAddr(end.MAC[:]))
		}
	}
	return annotations
}
