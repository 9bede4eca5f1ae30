package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

type jsonFile struct {
	text []byte
	use  func(Object) error
}

func (f *jsonFile) read() error {
	if json.Valid(f.text) { // a decoder would hold two more copies of a long list
		value := bytes.TrimSpace(f.text)
		return f.walk(value, bytes.Index(f.text, value[:1]), place{})
	}
	decoder := json.NewDecoder(bytes.NewReader(f.text))
	for decoder.More() {
		start := int(decoder.InputOffset())
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return f.at(start, err)
		}
		if err := f.walk(value, start, place{}); err != nil {
			return err
		}
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return f.at(int(decoder.InputOffset()), err)
	}
	return nil
}

// walk takes the value that starts at an offset of the text.
func (f *jsonFile) walk(value json.RawMessage, offset int, where place) error {
	var list struct {
		Kind  string
		Items []json.RawMessage
	}
	var err error
	if value[0] == '[' {
		err = json.Unmarshal(value, &list.Items)
	} else {
		err = json.Unmarshal(value, &list)
	}
	switch {
	case string(value) == "null":
		return nil
	case value[0] != '[' && !isList(list.Kind):
		return f.at(offset, f.use(Object{JSON: value, ImpliedKind: where.impliedKind}))
	case err != nil:
		return f.at(offset, errItems)
	}
	where, err = where.inside(list.Kind)
	if err != nil {
		return f.at(offset, err)
	}
	for _, item := range list.Items {
		offset += bytes.Index(f.text[offset:], item)
		if err := f.walk(item, offset, where); err != nil {
			return err
		}
		offset += len(item)
	}
	return nil
}

func (f *jsonFile) at(offset int, err error) error {
	if err == nil {
		return nil
	}
	return atLine(1+bytes.Count(f.text[:offset], newline), err)
}
