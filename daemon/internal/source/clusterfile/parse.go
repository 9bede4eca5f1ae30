// Package clusterfile reads the cluster from a YAML or JSON file of Node and
// ServiceCIDR objects, and follows changes to it.
package clusterfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/objectfile"
)

// MaxSize bounds a cluster file.
const MaxSize = 64 << 20

// Cluster is the content of a cluster file.
type Cluster struct {
	Nodes    []*cluster.Node
	Services cluster.Services

	names map[string]bool
}

// Load reads a cluster file. Any fault in it is an error.
func Load(path string) (*Cluster, error) {
	data, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster file: %w", err)
	}
	c, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("cluster file %s: %w", path, err)
	}
	return c, nil
}

func read(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > MaxSize:
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d MiB", path, info.Size(), MaxSize>>20)
	}
	return os.ReadFile(path)
}

// Parse reads one or more documents, each an object or a list of them.
func Parse(data []byte) (*Cluster, error) {
	c := &Cluster{names: map[string]bool{}}
	if err := objectfile.Each(data, c.add); err != nil {
		return nil, err
	}
	if len(c.Nodes) == 0 {
		return nil, errors.New("it holds no Node")
	}
	return c, nil
}

func (c *Cluster) add(object objectfile.Object) error {
	var head struct {
		Kind     string
		Metadata struct{ Name string }
	}
	head.Kind = object.ImpliedKind
	if err := decode(object.JSON, &head); err != nil {
		return err
	}
	id := fmt.Sprintf("%s %.260q", head.Kind, head.Metadata.Name)
	add := map[string]func(json.RawMessage) error{"Node": c.addNode, "ServiceCIDR": c.addServiceCIDR}[head.Kind]
	switch {
	case add == nil:
		return fmt.Errorf("kind is %.80q, and must be Node, ServiceCIDR or List", head.Kind)
	case len(validation.IsDNS1123Subdomain(head.Metadata.Name)) > 0:
		return fmt.Errorf("%s: metadata.name must be lower-case letters, digits, '-' and '.'", id)
	case c.names[id]:
		return fmt.Errorf("%s: metadata.name appears twice", id)
	}
	c.names[id] = true
	if err := add(object.JSON); err != nil {
		return fmt.Errorf("%s: %w", id, err)
	}
	return nil
}

func (c *Cluster) addNode(object json.RawMessage) error {
	var o corev1.Node
	if err := decode(object, &o); err != nil {
		return err
	}
	if err := checkNode(object, &o); err != nil {
		return err
	}
	if o.CreationTimestamp.IsZero() {
		// Younger than every Node that has a time, and in the file's order.
		o.CreationTimestamp = metav1.Unix(1<<40+int64(len(c.Nodes)), 0)
	}
	n := kube.ConvertNode(&o)
	if n.Invalid != "" {
		return errors.New(n.Invalid)
	}
	n.Announced, n.FromFile = true, true
	c.Nodes = append(c.Nodes, n)
	return nil
}

func (c *Cluster) addServiceCIDR(object json.RawMessage) error {
	var o networkingv1.ServiceCIDR
	if err := decode(object, &o); err != nil {
		return err
	}
	ranges, err := kube.ConvertServiceCIDR(&o)
	if err == nil && len(ranges) == 0 {
		err = errors.New("it is missing or empty")
	}
	if err != nil {
		return fmt.Errorf("spec.cidrs: %w", err)
	}
	c.Services.Ranges = append(c.Services.Ranges, ranges...)
	return nil
}
