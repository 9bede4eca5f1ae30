package clusterfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kjson "sigs.k8s.io/json"
)

// decode names the key and the value that has the wrong type.
func decode[T any](object json.RawMessage, into *T) error {
	err := json.Unmarshal(object, into)
	var wrong *json.UnmarshalTypeError
	if !errors.As(err, &wrong) {
		return err
	}
	if wrong.Field == "" {
		return fmt.Errorf("%.80s is not an object with a kind", object)
	}
	want := map[reflect.Kind]string{
		reflect.Slice: "a list", reflect.String: "a string", reflect.Struct: "an object", reflect.Map: "an object",
	}[wrong.Type.Kind()]
	if want == "" {
		want = "a " + wrong.Type.String()
	}
	key := strings.Replace(strings.ToLower(wrong.Field[:1])+wrong.Field[1:], ".Name", ".name", 1)
	return fmt.Errorf("%s is %.80s, where %s is needed", key, valueAt(object, strings.Split(key, ".")), want)
}

// valueAt follows a path of keys as far as objects lead.
func valueAt(object json.RawMessage, path []string) json.RawMessage {
	for _, key := range path {
		var fields map[string]json.RawMessage
		if json.Unmarshal(object, &fields) != nil || fields[key] == nil {
			break
		}
		object = fields[key]
	}
	return object
}

// checkNode catches the slips of a hand-written Node that would otherwise
// silently cost it its routes.
func checkNode(object json.RawMessage, o *corev1.Node) error {
	if err := checkKeys(object, o); err != nil {
		return err
	}
	one, all := strings.TrimSpace(o.Spec.PodCIDR), o.Spec.PodCIDRs
	if one != "" && len(all) > 0 && one != strings.TrimSpace(all[0]) {
		return fmt.Errorf("spec.podCIDR is %.80q, but spec.podCIDRs starts with %.80q", one, all[0])
	}
	types := []corev1.NodeAddressType{
		corev1.NodeInternalIP, corev1.NodeExternalIP, corev1.NodeHostName, corev1.NodeInternalDNS,
		corev1.NodeExternalDNS,
	}
	for _, a := range o.Status.Addresses {
		if !slices.Contains(types, a.Type) {
			return fmt.Errorf("status.addresses: type %.80q of %.80q is none of %v", a.Type, a.Address, types)
		}
	}
	return nil
}

// checkKeys names an unknown key of a Node that lacks its ranges or addresses.
// Any other Node may have such keys, since Kubernetes keeps adding some.
func checkKeys(object json.RawMessage, o *corev1.Node) error {
	noRange, noAddress := len(o.Spec.PodCIDRs) == 0 && o.Spec.PodCIDR == "", len(o.Status.Addresses) == 0
	if !noRange && !noAddress {
		return nil
	}
	unknown, _ := kjson.UnmarshalStrict(object, new(corev1.Node), kjson.DisallowUnknownFields)
	for _, err := range unknown {
		field, ok := errors.AsType[kjson.FieldError](err)
		if !ok {
			continue
		}
		key := field.FieldPath()
		// A real Node may be waiting for its range, and its status is where new keys appear.
		inStatus := strings.HasPrefix(key, "status.") && !strings.Contains(key, "podCIDR") && key != "status.spec"
		switch {
		case noRange && !inStatus:
			return fmt.Errorf("%.80q is no key of a Node; pod ranges go in spec.podCIDRs", key)
		case noAddress:
			return fmt.Errorf("%.80q is no key of a Node; addresses go in status.addresses", key)
		}
	}
	return nil
}
