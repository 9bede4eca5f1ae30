// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// What the flows of egress addresses need beyond others. Their tunnel is a second VXLAN device, with the same
// settings but for the VNI. A frame to the holder has a multicast MAC, which names the address that it asks for.
#pragma once

#include "node.h"

// Set before loading. Without serves_egress no such flow is carried. See internal/owned/egress.go.
const volatile bool serves_egress = false;
const volatile u32 egress_vni = 0;
const volatile u32 leaves_bit = 0; // this and the next are of the connection mark
const volatile u32 relayed_bit = 0;
const volatile u32 pass_mark = 0;
const volatile u32 return_mark = 0;

// The link's index, or 0 if it must not be used.
volatile u32 egress_tunnel = 0;

// routes_by_mark is false before Linux 6.10.
INLINE bool routes_by_mark(void)
{
	return KERNEL_HAS_FIELD(struct bpf_fib_lookup___newer, mark);
}

// egress_bits are those of the connections that can be carried. A holder's replies are routed by a mark, and
// conntrack would soon forget an idle connection of which it saw only those.
INLINE u32 egress_bits(void)
{
	return serves_egress ? leaves_bit | (routes_by_mark() ? relayed_bit : 0) : 0;
}

INLINE u32 tunnel_of(enum side side)
{
	return serves_egress && side == EGRESS ? egress_tunnel : tunnel;
}

// held holds each egress address that this node holds, and the MAC that asks for it.
struct {
	int (*type)[BPF_MAP_TYPE_HASH];
	int (*map_flags)[BPF_F_NO_PREALLOC];
	int (*max_entries)[8192];
	u32 (*key)[4];
	u16 (*value)[3];
} held SEC(".maps");

// mac_of_held returns null for an address that this node does not hold.
INLINE const u16 *mac_of_held(const u32 *addr, bool v6)
{
	u32 key[4];
	map_address(key, addr, v6);
	return bpf_map_lookup_elem(&held, key);
}
