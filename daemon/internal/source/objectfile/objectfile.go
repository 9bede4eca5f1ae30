// Package objectfile turns a YAML or JSON file into the Kubernetes objects that
// it holds, one at a time. It touches nothing.
package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLists is how many lists may stand around an object.
const maxLists = 4

var errNested = fmt.Errorf("lists are nested more than %d deep", maxLists)

// Object is one document, or one entry of a list.
type Object struct {
	JSON json.RawMessage
	// ImpliedKind is "Node" for an entry of a NodeList, which need not repeat it.
	ImpliedKind string
}

// Each calls use for every object, in the file's order, and stops at the first
// error. The error starts with the line of the mistake, or of its object.
func Each(data []byte, use func(Object) error) error {
	// Windows tools write a byte order mark, and PowerShell writes UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	if isJSON(text) {
		return (&jsonFile{text: text, use: use}).read()
	}
	return readYAML(text, use)
}

// isJSON is true of one JSON value, and of several in a row as jq prints them,
// which YAML does not allow.
func isJSON(text []byte) bool {
	if json.Valid(text) {
		return true
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	var first, second json.RawMessage
	return decoder.Decode(&first) == nil && decoder.Decode(&second) == nil
}

// place is where a value stands among lists.
type place struct {
	lists       int
	impliedKind string
}

// inside returns the place of the entries of a list, whose kind is empty if it is a bare one.
func (p place) inside(kind string) (place, error) {
	if p.lists == maxLists {
		return p, errNested
	}
	p.lists++
	if kind != "" {
		p.impliedKind = strings.TrimSuffix(kind, "List")
	}
	return p, nil
}

func isList(kind string) bool { return strings.HasSuffix(kind, "List") }

var errItems = errors.New("items must be a list")

func atLine(line int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", line, err)
}
