// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Counting the bytes that netfilter does not see, for the record of flows.
#pragma once

#include "../../flows/bpf/tally.h"
#include "memo.h"

// Set before loading. Without it the verifier removes all of this.
const volatile bool counts_flows = false;

#define NO_SLOT (CONTROL_SLOT + 1)

// is_lookup picks out DNS, whose answers the record has to read on the normal path.
INLINE bool is_lookup(const struct packet *p, const struct flow *f)
{
	return counts_flows && (f->reply ? f->ends.sport : p->ends.dport) == htons(53);
}

INLINE bool is_masqueraded(const struct ends *in, const struct flow *f, bool v6)
{
	u32 differ = 0;
	EACH(i, v6 ? 4 : 1) differ |= f->reply ? in->dst[i] ^ f->ends.dst[i] : in->src[i] ^ f->ends.src[i];
	return differ;
}

// slot_of returns the slot of the flow that a memo is of. It makes the same key as the netfilter hooks do.
INLINE u32 slot_of(const struct visit *v, const struct flow_memo *m, bool v6)
{
	const struct ends *in = &v->packet.ends, *out = &m->flow.ends;
	u32 from = v->side == POD ? v->link : 0, to = m->flow.exit == POD ? m->route.out : 0;
	bool relayed = v->side == EGRESS || m->flow.exit == EGRESS; // the pod's own node counts it
	if (!from && !to && (relayed || !is_masqueraded(in, &m->flow, v6)))
		return NO_SLOT;
	union tally_key key = {};
	key.protocol = v->packet.proto;
	if (m->flow.reply) {
		set_address(key.client, out->dst, v6);
		set_address(key.dialled, out->src, v6);
		set_address(key.server, in->src, v6);
		key.dialled_port = out->sport;
		key.server_port = in->sport;
		key.client_link = to;
		key.server_link = from;
	} else {
		set_address(key.client, in->src, v6);
		set_address(key.dialled, in->dst, v6);
		set_address(key.server, out->dst, v6);
		key.dialled_port = in->dport;
		key.server_port = out->dport;
		key.client_link = from;
		key.server_link = to;
	}
	return find_slot(&key);
}

GLOBAL int slot_of4(const struct visit *v, const struct flow_memo *m)
{
	return v && m ? slot_of(v, m, false) : NO_SLOT;
}

GLOBAL int slot_of6(const struct visit *v, const struct flow_memo *m)
{
	return v && m ? slot_of(v, m, true) : NO_SLOT;
}

// count_bytes adds a packet that is carried. Its size is that of the IP packet.
INLINE void count_bytes(const struct flow_memo *m, u32 size)
{
	struct slot *s = slot_at(m->slot);
	if (s)
		__sync_fetch_and_add(m->flow.reply ? &s->received : &s->sent, size);
}
