// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// What the daemon says about the node. IPv4 addresses in keys are mapped into IPv6.
#pragma once

#include "packet.h"

// The kinds of link, as numbered in grant.go. EGRESS is the tunnel of egress addresses, which a mark notes as TUNNEL.
enum side { NONE, POD, UPLINK, TUNNEL, EGRESS };

// Set before loading.
const volatile u32 grant_shift = 0;   // of the four bits in the connection mark
const volatile u32 closing_shift = 0; // of three more
const volatile u32 carried_bit = 0;
const volatile u32 jiffy_us = 0;
const volatile u32 vni = 0;

// The links' indexes, or 0 for a link that must not be used.
volatile u32 uplink = 0;
volatile u32 tunnel = 0;
// No flow to this UDP port is granted.
volatile u32 tunnel_port = 0;

// pods holds the address of each pod whose veth may be skipped, and the index of that veth.
struct {
	int (*type)[BPF_MAP_TYPE_HASH];
	int (*map_flags)[BPF_F_NO_PREALLOC];
	int (*max_entries)[8192];
	u32 (*key)[4];
	u32 *value;
} pods SEC(".maps");

// map_address makes a key. An older verifier takes one only from the stack.
INLINE void map_address(u32 *key, const u32 *addr, bool v6)
{
	key[0] = v6 ? addr[0] : 0;
	key[1] = v6 ? addr[1] : 0;
	key[2] = v6 ? addr[2] : htonl(0xffff);
	key[3] = addr[WORDS(v6) - 1];
}

INLINE bool pod_at(const u32 *addr, u32 ifindex, bool v6)
{
	u32 key[4];
	map_address(key, addr, v6);
	u32 *veth = bpf_map_lookup_elem(&pods, key);
	return veth && *veth == ifindex;
}

// podway_watched holds the veths that are being captured, and until when.
// podwayctl, which may be of another release, writes it: see watched.go.
struct {
	int (*type)[BPF_MAP_TYPE_LRU_HASH];
	int (*max_entries)[256];
	u32 *key;
	u64 *value;
} podway_watched SEC(".maps");

INLINE bool is_watched(u32 veth)
{
	u64 *until = bpf_map_lookup_elem(&podway_watched, &veth);
	return until && bpf_ktime_get_ns() < *until;
}

struct prefix {
	u32 bits, addr[4];
};

// pod_ranges holds the peers' ranges that are routed over the uplink.
struct {
	int (*type)[BPF_MAP_TYPE_LPM_TRIE];
	int (*map_flags)[BPF_F_NO_PREALLOC];
	int (*max_entries)[16384];
	struct prefix *key;
	u8 *value;
} pod_ranges SEC(".maps");

INLINE bool in_pod_range(const u32 *addr, bool v6)
{
	struct prefix key = {128};
	map_address(key.addr, addr, v6);
	return bpf_map_lookup_elem(&pod_ranges, &key);
}
