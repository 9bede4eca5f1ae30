package ipam

import (
	"fmt"
	"hash/fnv"
)

// Owner names an attachment as CNI does.
type Owner struct {
	Network     string `json:"network"`
	ContainerID string `json:"containerID"`
	IfName      string `json:"ifName"`
}

// Key is a 60-bit digest of an Owner, in 12 characters.
type Key string

// Key returns the name under which the owner's lease is stored.
func (o Owner) Key() Key {
	h := fnv.New64a()
	h.Write([]byte(o.Network + "\x00" + o.ContainerID + "\x00" + o.IfName))
	sum := h.Sum64()
	sum ^= sum >> 32
	sum *= 0x9e3779b97f4a7c15 // FNV alone gives similar owners similar keys
	var key [12]byte
	for i := range key {
		key[i] = "0123456789abcdefghijklmnopqrstuv"[sum>>59]
		sum <<= 5
	}
	return Key(key[:])
}

// String describes the owner in a message.
func (o Owner) String() string {
	return fmt.Sprintf("interface %q of container %q in network %q", o.IfName, o.ContainerID, o.Network)
}
