// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Copying the DNS answers that pods get into a ring, which the daemon reads five times a second.
#pragma once

#include "attempts.h"

#define DNS_PORT 53
#define RING_SIZE (1 << 20)

// lookup comes before a DNS answer in podway_lookups. The answer starts with its UDP or TCP header.
struct lookup {
	u64 time;
	u32 link;
	u16 size, protocol;
};

struct {
	int (*type)[BPF_MAP_TYPE_RINGBUF];
	int (*max_entries)[RING_SIZE];
} podway_lookups SEC(".maps");

// usage is how much of the ring the pods with one remainder of their veth's index have asked for in a period.
struct usage {
	u32 period, bytes;
};

#define USAGES 1024
#define PERIOD_SHIFT 28 // a quarter of a second, in nanoseconds
#define MODEST_BYTES (16 << 10)

struct {
	int (*type)[BPF_MAP_TYPE_ARRAY];
	int (*max_entries)[USAGES];
	u32 *key;
	struct usage *value;
} podway_usages SEC(".maps");

// may_copy keeps the second half of the ring for the pods that ask little, so a flood takes no other pod's names.
INLINE bool may_copy(u32 link, u32 size)
{
	u32 index = link % USAGES, period = bpf_ktime_get_ns() >> PERIOD_SHIFT;
	struct usage *u = bpf_map_lookup_elem(&podway_usages, &index);
	if (!u)
		return true;
	if (u->period != period)
		*u = (struct usage){period, 0};
	u->bytes += size;
	return u->bytes <= MODEST_BYTES || bpf_ringbuf_query(&podway_lookups, BPF_RB_AVAIL_DATA) < RING_SIZE / 2;
}

INLINE void copy_into(struct sighting *p, u32 link, u8 protocol, u32 size, const u32 room)
{
	if (!may_copy(link, room))
		return;
	struct lookup *l = bpf_ringbuf_reserve(&podway_lookups, sizeof(*l) + room, 0);
	if (!l)
		return;
	asm volatile("" : "+r"(size)); // the verifier has to see the bound on the register that is used
	if (size > room)
		size = room;
	*l = (struct lookup){bpf_ktime_get_ns(), link, size, protocol};
	if (bpf_dynptr_read(l + 1, size, &p->data, p->transport, 0))
		l->size = 0;
	bpf_ringbuf_submit(l, BPF_RB_NO_WAKEUP);
}

INLINE void copy_answer(struct sighting *p, u32 link, u8 protocol)
{
	u32 size = p->size - p->transport;
	if (size <= 256)
		copy_into(p, link, protocol, size, 256);
	else
		copy_into(p, link, protocol, size, 4096);
}

// copy_untracked_answer serves a DNS cache on the node, which answers without conntrack.
INLINE void copy_untracked_answer(struct sighting *p, u32 link)
{
	u16 source_port = 0;
	bpf_dynptr_read(&source_port, sizeof(source_port), &p->data, p->transport, 0);
	if (source_port == htons(DNS_PORT))
		copy_answer(p, link, protocol_of_packet(p));
}
