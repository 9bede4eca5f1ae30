package bgp

import (
	"encoding/binary"
	"errors"

	codec "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

const (
	// openFixedSize is that of an OPEN's fields before the length of its parameters.
	openFixedSize = 9
	// extendedParameters in place of the first parameter's type says that lengths have two bytes (RFC 9072).
	extendedParameters = 255
)

var errCutShort = errors.New("a length reaches past its end")

// decodeOpen reads only the capabilities that Podway uses. The codec refuses a whole OPEN for one capability that it
// knows in another form, as it does FRR's software version.
func decodeOpen(body []byte) (*codec.BGPOpen, error) {
	if len(body) <= openFixedSize {
		return nil, errCutShort
	}
	open := &codec.BGPOpen{}
	if err := open.DecodeFromBytes(append(body[:openFixedSize:openFixedSize], 0)); err != nil {
		return nil, err
	}
	parameters, lengthSize := body[openFixedSize+1:], 1
	if len(parameters) >= 3 && parameters[0] == extendedParameters {
		parameters, lengthSize = parameters[3:], 2
	}
	var used []codec.ParameterCapabilityInterface
	err := eachField(parameters, lengthSize, func(kind byte, value []byte) error {
		if kind != codec.BGP_OPT_CAPABILITY {
			return nil
		}
		return eachField(value, 1, func(code byte, value []byte) error {
			if c := codec.BGPCapabilityCode(code); c != codec.BGP_CAP_MULTIPROTOCOL &&
				c != codec.BGP_CAP_FOUR_OCTET_AS_NUMBER {
				return nil
			}
			capability, err := codec.DecodeCapability(append([]byte{code, byte(len(value))}, value...))
			used = append(used, capability)
			return err
		})
	})
	open.OptParams = []codec.OptionParameterInterface{codec.NewOptionParameterCapability(used)}
	return open, err
}

// eachField walks a list in which each field has a type, a length of one or two bytes, and a value.
func eachField(data []byte, lengthSize int, visit func(kind byte, value []byte) error) error {
	for start := 1 + lengthSize; len(data) > 0; {
		if len(data) < start {
			return errCutShort
		}
		end := start + int(data[1])
		if lengthSize == 2 {
			end = start + int(binary.BigEndian.Uint16(data[1:]))
		}
		if len(data) < end {
			return errCutShort
		}
		if err := visit(data[0], data[start:end]); err != nil {
			return err
		}
		data = data[end:]
	}
	return nil
}
