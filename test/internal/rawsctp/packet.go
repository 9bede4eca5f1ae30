package main

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"net"
)

// From RFC 9260.
const (
	chunkInit, chunkInitAck = 1, 2
	headerSize, chunkSize   = 12, 20
)

// packet is an INIT or its acknowledgement, well formed enough for conntrack to follow it.
type packet struct {
	from, to        uint16
	peerTag, ownTag uint32
	chunk           byte
}

func newTag() uint32  { return 1 + rand.Uint32N(math.MaxUint32) }
func newPort() uint16 { return 32768 + uint16(rand.UintN(32768)) }

func (p packet) bytes() []byte {
	b := make([]byte, headerSize+chunkSize)
	binary.BigEndian.PutUint16(b, p.from)
	binary.BigEndian.PutUint16(b[2:], p.to)
	binary.BigEndian.PutUint32(b[4:], p.peerTag)
	chunk := b[headerSize:]
	chunk[0], chunk[3] = p.chunk, chunkSize
	binary.BigEndian.PutUint32(chunk[4:], p.ownTag)
	copy(chunk[8:], []byte{0, 1, 0, 0, 0, 1, 0, 1}) // a window of 64 KiB, and one stream each way
	binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	return b
}

// receive returns the zero packet for one that is too short.
func receive(conn *net.IPConn) (packet, *net.IPAddr, error) {
	b := make([]byte, 1500)
	n, sender, err := conn.ReadFromIP(b)
	if err != nil || n < headerSize+chunkSize {
		return packet{}, sender, err
	}
	return packet{
		from:    binary.BigEndian.Uint16(b),
		to:      binary.BigEndian.Uint16(b[2:]),
		peerTag: binary.BigEndian.Uint32(b[4:]),
		chunk:   b[headerSize],
		ownTag:  binary.BigEndian.Uint32(b[headerSize+4:]),
	}, sender, nil
}
