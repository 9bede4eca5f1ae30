package objectfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

const (
	// maxDocument bounds what is parsed at once. The API server stores no larger object.
	maxDocument = 2 << 20
	maxDepth    = 100
)

var errTooLong = fmt.Errorf("this is no Kubernetes object: it goes on for more than %d MiB", maxDocument>>20)

// yamlText is a file, or a part that was cut from one of its lists.
type yamlText struct {
	// linesBefore is how many lines of the file come before this text.
	linesBefore int
	// cut holds the parts that are yet to be read, by the line at which their list starts.
	cut map[int][]part
	use func(Object) error
}

func readYAML(text []byte, use func(Object) error) error {
	rest, cut := cutLongLists(text)
	if err := (yamlText{cut: cut, use: use}).read(rest, place{}); err != nil {
		return err
	}
	if len(cut) > 0 {
		line := slices.Min(slices.Collect(maps.Keys(cut)))
		return atLine(line, fmt.Errorf("a list inside an object is longer than %d MiB", partSize>>20))
	}
	return nil
}

func (t yamlText) read(text io.Reader, where place) error {
	input := &limiter{text: text}
	loader, err := yaml.NewLoader(input, yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	if err != nil {
		return err
	}
	for line := 1; ; {
		var document yaml.Node
		input.left = maxDocument
		err := loader.Load(&document)
		switch {
		case input.left < 0:
			return t.at(line, errTooLong)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return t.explain(line, err)
		}
		if key := repeatedKey(&document); key != nil {
			return t.at(key.Line, fmt.Errorf("mapping key %.80q already appears above", key.Value))
		}
		if err := t.walk(document.Content[0], where); err != nil {
			return err
		}
		line = lastLine(&document) + 1
	}
}

// repeatedKey replaces the library's own check, which compares every pair of
// keys, and takes seconds for a short log that was given by mistake.
func repeatedKey(node *yaml.Node) *yaml.Node {
	seen := map[string]bool{}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			if seen[child.Value] {
				return child
			}
			seen[child.Value] = true
		}
		if key := repeatedKey(child); key != nil {
			return key
		}
	}
	return nil
}

func lastLine(node *yaml.Node) int {
	for len(node.Content) > 0 {
		node = node.Content[len(node.Content)-1]
	}
	return node.Line
}

func (t yamlText) walk(node *yaml.Node, where place) error {
	if node.Kind == yaml.SequenceNode {
		return t.walkList(node, "", where)
	}
	if node.ShortTag() == "!!null" {
		return nil
	}
	var list struct {
		Kind  string
		Items yaml.Node
	}
	if node.Load(&list, yaml.WithUniqueKeys(false)) == nil && isList(list.Kind) {
		return t.walkList(&list.Items, list.Kind, where)
	}
	var value any
	if err := node.Load(&value, yaml.WithUniqueKeys(false)); err != nil {
		return t.explain(node.Line, err)
	}
	object, err := json.Marshal(withTextKeys(value))
	if err != nil {
		return t.at(node.Line, err)
	}
	return t.at(node.Line, t.use(Object{JSON: object, ImpliedKind: where.impliedKind}))
}

func (t yamlText) walkList(list *yaml.Node, kind string, where place) error {
	if list.Kind == yaml.AliasNode {
		list = list.Alias
	}
	if list.Kind != yaml.SequenceNode && list.ShortTag() != "!!null" {
		return t.at(list.Line, errItems)
	}
	inside, err := where.inside(kind)
	if err != nil {
		return t.at(list.Line, err)
	}
	parts := t.cut[list.Line]
	delete(t.cut, list.Line)
	for _, item := range list.Content {
		if err := t.walk(item, inside); err != nil {
			return err
		}
	}
	// Each part reads as a bare list.
	where.impliedKind = inside.impliedKind
	for _, p := range parts {
		if err := (yamlText{linesBefore: p.linesBefore, use: t.use}).read(p.text, where); err != nil {
			return err
		}
	}
	return nil
}

// withTextKeys makes a key such as 8080 a string, as JSON needs it.
func withTextKeys(value any) any {
	switch value := value.(type) {
	case []any:
		for i, entry := range value {
			value[i] = withTextKeys(entry)
		}
	case map[string]any:
		for key, entry := range value {
			value[key] = withTextKeys(entry)
		}
	case map[any]any:
		object := map[string]any{}
		for key, entry := range value {
			object[fmt.Sprint(key)] = withTextKeys(entry)
		}
		return object
	}
	return value
}

func (t yamlText) at(line int, err error) error { return atLine(t.linesBefore+line, err) }

// explain words the library's first error, at its own line if it has one.
func (t yamlText) explain(line int, err error) error {
	if all, ok := errors.AsType[*yaml.LoadErrors](err); ok && len(all.Errors) > 0 {
		err = all.Errors[0]
	}
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return t.at(line, err)
	}
	message := fmt.Sprintf("%.200s", cause.Message)
	if cause.ContextMsg != "" && cause.ContextMark.Line > 0 {
		message += fmt.Sprintf(" (%s from line %d)", cause.ContextMsg, t.linesBefore+cause.ContextMark.Line)
	}
	return t.at(max(line, cause.Mark.Line), errors.New(message))
}
