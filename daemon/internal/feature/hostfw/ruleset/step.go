package ruleset

import "github.com/podway/podway/internal/kernel/nft"

// Step is one of the types in this file.
type Step interface{ isStep() }

type step struct{}

func (step) isStep() {}

// Verdict codes, beside unix.NFT_JUMP and its kin. Any other may let the packet pass.
const (
	Drop   = 0
	Accept = 1
)

// Verdict ends a rule.
type Verdict struct {
	step
	Code  int32
	Chain string
}

// Unknown may or may not match, and may change any register.
type Unknown struct{ step }

// Marks may set the mark of the packet or of its connection.
type Marks struct{ step }

// Register is one of nftables' registers, by the kernel's number.
type Register uint32

// Source is what a Load reads.
type Source int

// The sources. Key is a key of the meta or ct expression, or a payload's base.
const (
	OtherSource Source = iota
	Meta
	Conntrack
	Payload
	SourceAddrType
	DestAddrType
)

// Load puts something of the packet in a register.
type Load struct {
	step
	Into         Register
	Source       Source
	Key          uint32
	Offset, Size uint32
}

// Store puts a constant in a register.
type Store struct {
	step
	Into  Register
	Value []byte
}

// Bitwise is From & And ^ Xor. A shift has neither And nor Xor.
type Bitwise struct {
	step
	From, Into Register
	And, Xor   []byte
}

// Compare has one of unix.NFT_CMP_* as its Op.
type Compare struct {
	step
	From  Register
	Op    uint32
	Value []byte
}

// Range matches from First to Last.
type Range struct {
	step
	From        Register
	First, Last []byte
	Inverted    bool
}

// Set is a set or map of nftables.
type Set interface {
	KeySize() (int, error)
	// Find returns nil if no element matches.
	Find(key []byte) (*nft.ElementInfo, error)
}

// Lookup tests for a member of a set, or with IsMap reads a map's value.
type Lookup struct {
	step
	Set             Set
	From, Into      Register
	IsMap, Inverted bool
}

// HeaderField is something that the fixed part of a legacy rule matches.
type HeaderField int

// The header's fields.
const (
	SourceAddr HeaderField = iota
	DestAddr
	InName
	OutName
	Protocol
)

// Header matches if a field and Value are the same under Mask.
type Header struct {
	step
	Field       HeaderField
	Value, Mask []byte
	Inverted    bool
}

// Ports matches if the source or the destination port, whichever is asked for, is in a range.
type Ports struct {
	step
	Source, Dest bool
	Ranges       [][2]uint16
	Inverted     bool
}

// TCPFlags matches if the flags under Mask are Value.
type TCPFlags struct {
	step
	Mask, Value uint8
	Inverted    bool
}

// State says which of the states that a first packet can have are matched.
type State struct {
	step
	New, DNAT, Untracked, Inverted bool
}

// Mark matches a packet's mark. Only the value 0 is ever known.
type Mark struct {
	step
	Value    uint32
	Inverted bool
}

// AddrType has a bit in Types for each unix.RTN_* that it matches.
type AddrType struct {
	step
	Dest     bool
	Types    uint16
	Inverted bool
}
