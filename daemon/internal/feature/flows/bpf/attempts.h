// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Adding a packet to its slot, so that each connection counts once however often its first packet is repeated.
#pragma once

#include "netfilter.h"
#include "tally.h"

// sighting is a packet of a pod's connection.
struct sighting {
	union tally_key key;
	struct bpf_dynptr data;
	u32 size, transport; // the packet's size, and the offset of its transport header
	u32 status;          // of its conntrack entry
	u16 client_port;
	bool v6, half;
};

INLINE u8 protocol_of_packet(struct sighting *p)
{
	u8 protocol = 0;
	bpf_dynptr_read(&protocol, 1, &p->data, p->v6 ? offsetof(struct ip6, proto) : offsetof(struct ip4, proto), 0);
	return protocol;
}

// An attempt is a connection that has had no answer. It is noted so that its repeated packets do not count as more.
struct attempt {
	u32 tag;   // a hash of its ends, or 0; the lowest bit is the half of the tally that counted it
	u32 stamp; // the sequence number of a SYN, or else the second of the last packet
};

#define ATTEMPT_BUCKETS 8192
#define ATTEMPT_WAYS 4
#define ATTEMPT_SECONDS 30

struct bucket {
	struct attempt ways[ATTEMPT_WAYS];
};

struct {
	int (*type)[BPF_MAP_TYPE_ARRAY];
	int (*max_entries)[ATTEMPT_BUCKETS];
	u32 *key;
	struct bucket *value;
} podway_attempts SEC(".maps");

INLINE struct bucket *bucket_of(const struct sighting *p, u32 *tag)
{
	// A Service may choose another backend for a repeated packet, so only what the client dialled counts.
	u64 hash = (u64)p->key.protocol << 32 | (u32)p->client_port << 16 | p->key.dialled_port;
	EACH(i, 4) hash = mix(hash, p->key.words[i]);
	*tag = (hash >> 32 | 2) & ~1;
	u32 index = hash % ATTEMPT_BUCKETS;
	return bpf_map_lookup_elem(&podway_attempts, &index);
}

// note_attempt returns false for a packet that repeats an attempt.
INLINE bool note_attempt(const struct sighting *p, u32 stamp, u32 tolerance)
{
	u32 tag;
	struct bucket *b = bucket_of(p, &tag);
	if (!b)
		return true;
	struct attempt *place = &b->ways[tag >> 8 & (ATTEMPT_WAYS - 1)];
	EACH(i, ATTEMPT_WAYS) {
		struct attempt *a = &b->ways[i];
		if ((a->tag & ~1) == tag && stamp - a->stamp <= tolerance) {
			a->stamp = stamp;
			return false;
		}
		if ((a->tag & ~1) == tag) {
			place = a;
			break;
		}
		if (!a->tag)
			place = a;
	}
	*place = (struct attempt){tag | p->half, stamp};
	return true;
}

// end_attempt returns whether the connection was noted as an attempt.
INLINE bool end_attempt(const struct sighting *p, struct slot *s)
{
	u32 tag;
	struct bucket *b = bucket_of(p, &tag);
	if (!b)
		return false;
	EACH(i, ATTEMPT_WAYS) {
		u32 noted = b->ways[i].tag;
		if ((noted & ~1) != tag)
			continue;
		b->ways[i].tag = 0;
		if ((noted & 1) != p->half)
			__sync_fetch_and_add(&s->late, 1);
		return true;
	}
	return false;
}

// count_request returns whether the packet began an attempt.
INLINE bool count_request(struct sighting *p, struct slot *s, struct nf_conn___flows *ct)
{
	__sync_fetch_and_add(p->status & IPS_SEEN_REPLY ? &s->sent : &s->opening, p->size);
	bool is_first = !(p->status & IPS_CONFIRMED); // also each repeat of a first packet that was dropped
	if (p->key.protocol != IPPROTO_TCP) {
		if (!is_first || !note_attempt(p, bpf_ktime_get_ns() >> 30, ATTEMPT_SECONDS))
			return false;
		__sync_fetch_and_add(&s->attempts, 1);
		return true;
	}
	struct tcp tcp = {};
	bpf_dynptr_read(&tcp, sizeof(tcp), &p->data, p->transport, 0);
	// Conntrack also recognises a SYN behind IPv6 extension headers.
	bool is_syn = (tcp.flags & (TCP_SYN | TCP_ACK)) == TCP_SYN ||
		      (is_first && ct->proto.tcp.state == TCP_CONNTRACK_SYN_SENT);
	if (!is_syn)
		return false;
	bool answer_was_lost = p->status & IPS_SEEN_REPLY && ntohl(tcp.seq) + 1 == ct->proto.tcp.seen[0].td_end;
	if (answer_was_lost || !note_attempt(p, tcp.seq, 0))
		return false;
	__sync_fetch_and_add(&s->attempts, 1);
	return true;
}

// uncount_request undoes count_request. p->half must be that of the slot.
INLINE void uncount_request(struct sighting *p, struct slot *s, bool began_attempt)
{
	__sync_fetch_and_add(p->status & IPS_SEEN_REPLY ? &s->sent : &s->opening, -(u64)p->size);
	if (!began_attempt)
		return;
	end_attempt(p, s);
	__sync_fetch_and_add(&s->attempts, -1);
}

INLINE void count_refusal(const struct sighting *p, struct slot *s)
{
	bool was_noted = end_attempt(p, s);
	// A rule may reject the first packet before these programs see it.
	bool was_unseen = !was_noted && !(p->status & IPS_CONFIRMED);
	if (was_unseen)
		__sync_fetch_and_add(&s->attempts, 1);
	if (was_noted || was_unseen || p->key.protocol == IPPROTO_TCP)
		__sync_fetch_and_add(&s->refusals, 1);
}

INLINE void count_reply(struct sighting *p, struct slot *s)
{
	struct tcp tcp = {};
	if (p->key.protocol == IPPROTO_TCP)
		bpf_dynptr_read(&tcp, sizeof(tcp), &p->data, p->transport, 0);
	// Conntrack ends an entry at once if the first reply is an RST.
	if (tcp.flags & TCP_RST && p->status & IPS_DYING) {
		count_refusal(p, s);
		return;
	}
	__sync_fetch_and_add(&s->received, p->size);
	if (tcp.flags & TCP_SYN) {
		end_attempt(p, s);
		__sync_fetch_and_add(&s->answers, 1);
	} else if (p->key.protocol != IPPROTO_TCP && end_attempt(p, s)) {
		__sync_fetch_and_add(&s->answers, 1);
	}
}
