// Package clusterfile reads the cluster from a YAML or JSON file of Node and
// ServiceCIDR objects, and follows changes to it.
package clusterfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// MaxSize bounds a cluster file.
const MaxSize = 64 << 20

var lineBreak, documentEnd = regexp.MustCompile(`\r\n?`), regexp.MustCompile(`(?m)^\.\.\. *$`)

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
	// Windows tools write a byte order mark, and PowerShell writes UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	// The splitter knows less than YAML does, and would hide all but the first document.
	data = documentEnd.ReplaceAll(lineBreak.ReplaceAll(data, []byte("\n")), []byte("---"))
	c := &Cluster{names: map[string]bool{}}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for i := 1; ; i++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = c.addDocument(document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i, err)
		}
	}
	if len(c.Nodes) == 0 {
		return nil, errors.New("it holds no Node")
	}
	return c, nil
}

func (c *Cluster) addDocument(document []byte) error {
	if objects, ok := splitJSON(document); ok {
		return c.addAll(objects, "")
	}
	object, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return err
	}
	return c.add(object, "")
}

// splitJSON recognises JSON values that follow one another, as jq prints them.
func splitJSON(document []byte) (objects []json.RawMessage, ok bool) {
	for decoder := json.NewDecoder(bytes.NewReader(document)); ; {
		var object json.RawMessage
		if err := decoder.Decode(&object); err != nil {
			return objects, errors.Is(err, io.EOF)
		}
		objects = append(objects, object)
	}
}

func (c *Cluster) addAll(objects []json.RawMessage, kind string) error {
	for _, object := range objects {
		if err := c.add(object, kind); err != nil {
			return err
		}
	}
	return nil
}

// add takes an object, whose kind may follow from the list that holds it.
func (c *Cluster) add(object json.RawMessage, kind string) error {
	if string(object) == "null" {
		return nil
	}
	var head struct {
		Kind     string
		Metadata struct{ Name string }
		Items    []json.RawMessage
	}
	if json.Unmarshal(object, &head.Items) == nil {
		return c.addAll(head.Items, kind)
	}
	head.Kind = kind
	if err := decode(object, &head); err != nil {
		return err
	}
	if itemKind, ok := strings.CutSuffix(head.Kind, "List"); ok {
		return c.addAll(head.Items, itemKind)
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
	if err := add(object); err != nil {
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
	n.Announced = true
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
