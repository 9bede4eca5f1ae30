package preflight

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/objectfile"
)

// defaultServiceSubnet is kubeadm's.
const defaultServiceSubnet = "10.96.0.0/12"

// kubeadmDocument has the keys of every kind that matter here.
type kubeadmDocument struct {
	Kind                 string
	Networking           map[string]string
	ControlPlaneEndpoint string
	ControllerManager    struct{ ExtraArgs extraArgs }
	LocalAPIEndpoint     struct{ AdvertiseAddress string }
	NodeRegistration     struct{ KubeletExtraArgs extraArgs }
	MaxPods              int
	// Data is that of the ConfigMap kubeadm-config.
	Data struct{ ClusterConfiguration string }
}

// extraArgs is a map in v1beta3, and a list in v1beta4.
type extraArgs map[string]string

func (e *extraArgs) UnmarshalJSON(data []byte) error {
	var list []struct {
		Name  string
		Value json.RawMessage
	}
	values := map[string]json.RawMessage{}
	if json.Unmarshal(data, &list) != nil && json.Unmarshal(data, &values) != nil {
		return errors.New("extraArgs must be a list of name and value, or a map")
	}
	for _, arg := range list {
		values[arg.Name] = arg.Value
	}
	*e = extraArgs{}
	for name, value := range values {
		(*e)[name] = strings.Trim(string(value), `"`)
	}
	return nil
}

// AddKubeadm reads a kubeadm config, or the ConfigMap that holds one.
func (p *Plan) AddKubeadm(data []byte) error {
	documents := 0
	var add func(objectfile.Object) error
	add = func(object objectfile.Object) error {
		d, err := decodeKubeadm(object.JSON)
		if err != nil {
			return err
		}
		switch d.Kind {
		case "ConfigMap":
			if err := objectfile.Each([]byte(d.Data.ClusterConfiguration), add); err != nil {
				return fmt.Errorf("in data.ClusterConfiguration, %w", err)
			}
		case "ClusterConfiguration":
			documents++
		}
		return p.addKubeadmDocument(d)
	}
	if err := objectfile.Each(data, add); err != nil {
		return err
	}
	if documents != 1 {
		return fmt.Errorf("it must hold one document of kind ClusterConfiguration, and holds %d", documents)
	}
	return nil
}

func decodeKubeadm(object json.RawMessage) (d kubeadmDocument, err error) {
	err = json.Unmarshal(object, &d)
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return d, err
	case wrong.Field == "":
		return d, errors.New("it is not a Kubernetes object")
	}
	key := strings.ToLower(wrong.Field[:1]) + wrong.Field[1:]
	return d, fmt.Errorf("%s cannot hold a value of type %s", key, wrong.Value)
}

func (p *Plan) addKubeadmDocument(d kubeadmDocument) error {
	host, _, err := net.SplitHostPort(d.ControlPlaneEndpoint)
	if err != nil {
		host = d.ControlPlaneEndpoint
	}
	for _, text := range append(strings.Split(d.NodeRegistration.KubeletExtraArgs["node-ip"], ","),
		d.LocalAPIEndpoint.AdvertiseAddress, host) {
		// A host name, or 0.0.0.0, tells nothing.
		if addr, err := cluster.ParseAddr(text); err == nil &&
			!slices.Contains(p.Networks, netip.PrefixFrom(addr, addr.BitLen())) {
			p.Networks = append(p.Networks, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	switch d.Kind {
	case "KubeletConfiguration":
		p.MaxPods = d.MaxPods
	case "ClusterConfiguration":
		return p.addClusterConfiguration(d)
	}
	return nil
}

func (p *Plan) addClusterConfiguration(d kubeadmDocument) (err error) {
	for key := range d.Networking {
		if !slices.Contains([]string{"podSubnet", "serviceSubnet", "dnsDomain"}, key) {
			return fmt.Errorf("networking has the key %.80q; kubeadm knows podSubnet, serviceSubnet and dnsDomain", key)
		}
	}
	p.ClusterCIDRs, err = ParseCIDRs(d.Networking["podSubnet"])
	if err != nil {
		return fmt.Errorf("networking.podSubnet: %w", err)
	}
	subnet, origin := d.Networking["serviceSubnet"], "kubeadm's serviceSubnet"
	if subnet == "" {
		subnet, origin = defaultServiceSubnet, "kubeadm's default"
	}
	if err := p.AddServices(subnet, origin); err != nil {
		return fmt.Errorf("networking.serviceSubnet: %w", err)
	}
	only := &p.MaskV4
	if len(p.ClusterCIDRs) > 0 && p.ClusterCIDRs[0].Addr().Is6() {
		only = &p.MaskV6
	}
	for _, arg := range []struct {
		name string
		mask *int
	}{{"node-cidr-mask-size", only}, {"node-cidr-mask-size-ipv4", &p.MaskV4}, {"node-cidr-mask-size-ipv6", &p.MaskV6}} {
		text, given := d.ControllerManager.ExtraArgs[arg.name]
		if !given {
			continue
		}
		*arg.mask, err = strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("controllerManager.extraArgs: %s is %.80q, and must be a number such as 24",
				arg.name, text)
		}
	}
	return nil
}

// ParseCIDRs reads a list with commas, which may be empty.
func ParseCIDRs(list string) (all []netip.Prefix, err error) {
	if list == "" {
		return nil, nil
	}
	for text := range strings.SplitSeq(list, ",") {
		p, err := cluster.ParseCIDR(text)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

// AddServices adds a list of service ranges.
func (p *Plan) AddServices(list, origin string) error {
	ranges, err := ParseCIDRs(list)
	for _, r := range ranges {
		p.Services = append(p.Services, cluster.ServiceRange{Prefix: r, Origin: origin})
	}
	return err
}
