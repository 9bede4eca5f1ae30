package preflight

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/cluster"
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
	// Windows tools write a byte order mark, and PowerShell writes UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	clusters := 0
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for i := 1; ; i++ {
		text, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		var d kubeadmDocument
		if err == nil {
			d, err = decodeKubeadm(text)
		}
		if err == nil {
			err = p.addKubeadmDocument(d)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", i, err)
		}
		if d.Kind == "ClusterConfiguration" {
			clusters++
		}
	}
	if clusters != 1 {
		return fmt.Errorf("it must hold one document of kind ClusterConfiguration, and holds %d", clusters)
	}
	return nil
}

func decodeKubeadm(text []byte) (d kubeadmDocument, err error) {
	object, err := yaml.YAMLToJSONStrict(text)
	if err != nil {
		return d, err
	}
	err = json.Unmarshal(object, &d)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field == "" {
		return d, errors.New("it is not a Kubernetes object")
	} else if ok {
		return d, fmt.Errorf("%s cannot hold a value of type %s", strings.ToLower(e.Field[:1])+e.Field[1:], e.Value)
	}
	if d.Kind == "ConfigMap" {
		return decodeKubeadm([]byte(d.Data.ClusterConfiguration))
	}
	return d, err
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
	if p.ClusterCIDRs, err = ParseCIDRs(d.Networking["podSubnet"]); err != nil {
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
	for i, name := range []string{"node-cidr-mask-size", "node-cidr-mask-size-ipv4", "node-cidr-mask-size-ipv6"} {
		text, given := d.ControllerManager.ExtraArgs[name]
		if !given {
			continue
		}
		if *[]*int{only, &p.MaskV4, &p.MaskV6}[i], err = strconv.Atoi(text); err != nil {
			return fmt.Errorf("controllerManager.extraArgs: %s is %.80q, and must be a number such as 24", name, text)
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
