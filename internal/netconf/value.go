package netconf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// value is a place in the decoded config. It knows its path, so that an error
// can name the key and the value. Reading a wrong value gives a zero and keeps
// the first such error in err. Null is the same as absent.
type value struct {
	path string
	raw  any
	err  *error
}

func (v value) isSet() bool { return v.raw != nil }

func (v value) failf(format string, args ...any) {
	if *v.err != nil {
		return
	}
	subject := v.path + " is missing"
	if v.isSet() {
		var buf bytes.Buffer
		encoder := json.NewEncoder(&buf)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(v.raw)
		text := bytes.TrimSpace(buf.Bytes())
		if len(text) > 120 {
			text = append(text[:120], "..."...)
		}
		subject = v.path + " is " + strings.ToValidUTF8(string(text), "")
	}
	*v.err = types.NewError(types.ErrInvalidNetworkConfig, subject+": "+fmt.Sprintf(format, args...), "")
}

func (v value) boolean() bool {
	b, ok := v.raw.(bool)
	if !ok && v.isSet() {
		v.failf("it must be true or false")
	}
	return b
}

func (v value) object() map[string]any {
	object, ok := v.raw.(map[string]any)
	if !ok && v.isSet() {
		v.failf("it must be an object")
	}
	return object
}

// key ignores case, as every plugin written in Go does. containerd relies on it.
func (v value) key(name string) value {
	object := v.object()
	raw, ok := object[name]
	if !ok {
		for _, other := range slices.Sorted(maps.Keys(object)) {
			if strings.EqualFold(other, name) {
				raw = object[other]
			}
		}
	}
	if v.path != "" {
		name = v.path + "." + name
	}
	return value{name, raw, v.err}
}

func (v value) list() []value {
	raws, ok := v.raw.([]any)
	if !ok && v.isSet() {
		v.failf("it must be a list")
	}
	values := make([]value, len(raws))
	for i, raw := range raws {
		values[i] = value{v.path + "[" + strconv.Itoa(i) + "]", raw, v.err}
	}
	return values
}

// shortList is for lists whose entries are compared with each other.
func (v value) shortList(limit int) []value {
	values := v.list()
	if len(values) > limit {
		v.failf("it has %d entries, and the limit is %d", len(values), limit)
		return nil
	}
	return values
}

func (v value) text() string {
	text, ok := v.raw.(string)
	if !ok && v.isSet() {
		v.failf("it must be a string")
	}
	return text
}

func (v value) texts() []string {
	var texts []string
	for _, item := range v.list() {
		texts = append(texts, item.text())
	}
	return texts
}

// number returns 0 for an absent value.
func (v value) number(low, high uint64) uint64 {
	if !v.isSet() {
		return 0
	}
	text, _ := v.raw.(json.Number)
	n, err := strconv.ParseUint(string(text), 10, 64)
	f, _ := text.Float64()
	if err != nil && f >= 1 && f < 1<<53 && f == float64(uint64(f)) {
		n, err = uint64(f), nil // as 1450.0 or 1e9
	}
	if err != nil || n < low || n > high {
		v.failf("it must be a whole number from %d to %d, without quotes", low, high)
		return 0
	}
	return n
}

// addr returns the zero Addr for an absent or empty value.
func (v value) addr() netip.Addr {
	text := strings.TrimSpace(v.text())
	if text == "" {
		return netip.Addr{}
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" {
		v.failf("it must be an IP address")
		return netip.Addr{}
	}
	return addr.Unmap()
}

func (v value) prefix() netip.Prefix {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(v.text()))
	switch {
	case err != nil:
		v.failf("it must be a CIDR, such as 10.244.1.0/24 or fd00:10:244:1::/64")
	case prefix.Addr().Is4In6():
		v.failf("write an IPv4 range in IPv4 notation")
	case prefix != prefix.Masked():
		v.failf("it has host bits set; write %s", prefix.Masked())
	default:
		return prefix
	}
	return netip.Prefix{}
}

func (v value) prefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, item := range v.shortList(maxRoutes) {
		prefixes = append(prefixes, item.prefix())
	}
	return prefixes
}
