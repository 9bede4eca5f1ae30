// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Asking conntrack and the routing table is most of a packet's cost, so each
// CPU remembers their answers until the kernel's next timer tick, which is 1 to
// 10 ms away. That is too short for anything to need invalidating.
#pragma once

#include "packet.h"

// The kinds of link, as numbered in grant.go.
enum side { NONE, POD, UPLINK, TUNNEL };

// flow is what conntrack says about one direction of a connection.
struct flow {
	struct ends ends; // as the packet must leave
	enum side exit;   // where the opposite direction enters
	bool translated;
};

// memo is a packet that was carried, and how.
struct memo {
	u64 jiffy;
	u32 in, out; // link indexes; in is 0 while the memo is empty
	struct packet packet;
	struct flow flow;
	struct macs macs;
};

#define MEMO_BITS 8

struct {
	int (*type)[BPF_MAP_TYPE_PERCPU_ARRAY];
	int (*max_entries)[1 << MEMO_BITS];
	u32 *key;
	struct memo *value;
} memos SEC(".maps");

// memo_for returns the one place where a packet can be remembered.
INLINE struct memo *memo_for(const struct ends *e, bool v6)
{
	const u32 golden = 0x9e3779b1;
	u32 hash = __builtin_bswap32(e->src[WORDS(v6) - 1]) * golden + __builtin_bswap32(e->dst[WORDS(v6) - 1]);
	u32 slot = (hash * golden + (e->sport | (u32)e->dport << 16)) * golden >> (32 - MEMO_BITS);
	return bpf_map_lookup_elem(&memos, &slot);
}

INLINE bool same_ends(const struct ends *a, const struct ends *b, bool v6)
{
	u32 differ = (a->sport ^ b->sport) | (a->dport ^ b->dport);
	EACH(i, WORDS(v6)) differ |= (a->src[i] ^ b->src[i]) | (a->dst[i] ^ b->dst[i]);
	return !differ;
}

// covers says whether the memo's answers hold for a packet. A larger one may not fit the route.
INLINE bool covers(const struct memo *m, u64 now, u32 link, const struct packet *p, bool v6)
{
	const struct packet *seen = &m->packet;
	return m->jiffy == now && m->in == link && seen->v6 == v6 && seen->proto == p->proto &&
	       seen->class == p->class && seen->size >= p->size && same_ends(&seen->ends, &p->ends, v6);
}
