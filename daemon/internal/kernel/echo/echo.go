// Package echo makes ICMP echo requests, and reads their replies, in either family. It opens no socket.
package echo

import (
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// HeaderSize is that of an ICMP message.
const HeaderSize = 8

// Family is what differs between IPv4 and IPv6.
type Family struct {
	// Network names a raw socket to package net.
	Network string
	// Overhead is the size of a request with no data, IP header included.
	Overhead       int
	request, reply icmp.Type
}

// FamilyOf returns IPv6 or IPv4.
func FamilyOf(v6 bool) Family {
	if v6 {
		return Family{"ip6:58", ipv6.HeaderLen + HeaderSize, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply}
	}
	return Family{"ip4:1", ipv4.HeaderLen + HeaderSize, ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply}
}

// Request returns a message to send on a raw socket.
func (f Family) Request(id, sequence int, data []byte) []byte {
	message := icmp.Message{Type: f.request, Body: &icmp.Echo{ID: id, Seq: sequence, Data: data}}
	packet, _ := message.Marshal(nil)
	return packet
}

// Reply returns nil unless a message is an echo reply.
func (f Family) Reply(packet []byte) *icmp.Echo {
	message, err := icmp.ParseMessage(f.reply.Protocol(), packet)
	if err != nil || message.Type != f.reply {
		return nil
	}
	reply, _ := message.Body.(*icmp.Echo)
	return reply
}
