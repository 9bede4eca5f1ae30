// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// The tally is a table of counters, with one slot for all connections between two ends to one port. The hooks
// of flows.c and the fast path both write it. It has two halves: the programs count in one, while the
// daemon empties the other. tally.go has the same layout.
#pragma once

#include "../../fastpath/bpf/packet.h"

#define HALF_SLOTS 16384
#define USABLE_SLOTS (HALF_SLOTS / 4 * 3)
#define PROBES 24

// The first slot of each half counts what finds no other. The slot after both halves is the control slot.
#define CONTROL_SLOT (2 * HALF_SLOTS)

// IPv4 addresses are mapped into IPv6. A key with no protocol is that of a share.
union tally_key {
	struct {
		u32 client[4], dialled[4], server[4];
		u16 dialled_port, server_port;
		u32 protocol;
		u32 client_link, server_link; // the index of each end's veth, or 0 if it is no pod of this node
	};
	u64 words[8];
};

struct slot {
	union tally_key key;
	u32 tag;   // a hash of the key, or 0 while the slot is free
	u32 taken; // in a share, the slots that the pod has asked for; in a half's first slot, all that are in use
	u32 attempts, answers, refusals;
	u32 late;    // the answers and refusals whose attempt was counted in the other half
	u64 opening; // bytes that the client sent before any answer
	u64 sent, received;
	u64 first; // the time of the first packet, in nanoseconds
	u32 span;  // from then to the last one, in units of 1,024 ns
	u32 jiffy; // of the last one, which spares most packets the clock
};

struct control {
	u64 seed;
	u32 half;
};

struct {
	int (*type)[BPF_MAP_TYPE_ARRAY];
	int (*map_flags)[BPF_F_MMAPABLE];
	int (*max_entries)[CONTROL_SLOT + 1];
	u32 *key;
	struct slot *value;
} podway_tally SEC(".maps");

INLINE struct slot *slot_at(u32 index)
{
	return bpf_map_lookup_elem(&podway_tally, &index);
}

INLINE void set_address(u32 *mapped, const u32 *addr, bool v6)
{
	if (v6) {
		EACH(i, 4) mapped[i] = addr[i];
	} else {
		mapped[2] = htonl(0xffff);
		mapped[3] = addr[0];
	}
}

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

// hash_of is the NH hash of UMAC. Its multiplications do not wait for each other.
INLINE u64 hash_of(const union tally_key *key, u64 seed)
{
	u64 sum = 0;
	EACH(i, 8) {
		u64 word = key->words[i] + seed * (2 * i + 1);
		sum += (word >> 32) * (u32)word;
	}
	return mix(seed, sum);
}

INLINE bool same_key(const union tally_key *a, const union tally_key *b)
{
	u64 differ = 0;
	EACH(i, 8) differ |= a->words[i] ^ b->words[i];
	return !differ;
}

// is_redirected says that the connection does not end where its client sent it.
INLINE bool is_redirected(const union tally_key *key)
{
	u32 differ = key->dialled_port ^ key->server_port;
	EACH(i, 4) differ |= key->dialled[i] ^ key->server[i];
	return differ;
}

// probe returns a key's slot in the half that starts at base, or 0. If two CPUs add the same
// key at once it may get two slots, which the daemon sums.
GLOBAL int probe(const union tally_key *key, u64 seed, u32 base, bool may_add)
{
	struct slot *rest = slot_at(base);
	if (!key || !rest)
		return 0;
	u64 hash = hash_of(key, seed);
	u32 tag = hash >> 32 | 1, place = hash, step = hash >> 16 | 1;
#pragma nounroll
	for (int i = 0; i < PROBES; i++, place += step) {
		u32 index = base + place % HALF_SLOTS;
		struct slot *s = slot_at(index);
		if (!s || index == base)
			continue;
		if (s->tag == tag && same_key(&s->key, key))
			return index;
		if (s->tag)
			continue;
		if (!may_add)
			return 0;
		if (__sync_val_compare_and_swap(&s->tag, 0, tag))
			continue;
		EACH(w, 8) s->key.words[w] = key->words[w];
		__sync_fetch_and_add(&rest->taken, 1);
		return index;
	}
	return 0;
}

// add_slot gives a key a slot, if its pod has taken fewer than half as many as are left. So pods that flood
// always leave room for the others. Beyond that, the pod's share counts the flow without its peer. Of the flows that
// pass no pod here, those through one translated port have a share, and all others have one together.
INLINE u32 add_slot(const union tally_key *key, u64 seed, u32 base)
{
	union tally_key of_share = {};
	of_share.client_link = key->client_link;
	of_share.server_link = key->client_link ? 0 : key->server_link;
	if (!key->client_link && !key->server_link && is_redirected(key))
		of_share.dialled_port = key->dialled_port;
	u32 index = probe(&of_share, seed, base, true);
	struct slot *share = slot_at(index), *rest = slot_at(base);
	if (!index || !share || !rest)
		return base;
	if (2 * share->taken + rest->taken >= USABLE_SLOTS)
		return index;
	__sync_fetch_and_add(&share->taken, 1);
	return probe(key, seed, base, true) ?: index;
}

// find_slot returns the index of the slot that counts a key now. It may be used until the next timer tick.
INLINE u32 find_slot(const union tally_key *key)
{
	const volatile struct control *control = (void *)slot_at(CONTROL_SLOT);
	if (!control)
		return 0;
	u32 base = control->half ? HALF_SLOTS : 0;
	u32 index = probe(key, control->seed, base, false) ?: add_slot(key, control->seed, base);
	struct slot *s = slot_at(index);
	u32 jiffy = bpf_jiffies64();
	if (s && s->jiffy != jiffy) {
		u64 first = s->first, now = bpf_ktime_get_ns();
		if (first)
			s->span = now > first ? (now - first) >> 10 : 0;
		else
			s->first = now;
		s->jiffy = jiffy;
	}
	return index;
}
