// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Deciding on a packet that no memo serves.
#pragma once

#include "count.h"
#include "tunnel.h"

enum verdict { HAND_BACK, CARRY, DROP };

// needs_unwrapping says that the tunnel device has to unwrap a packet. The programs unwrap only those for a pod of
// this node, and those that leave with an egress address.
INLINE bool needs_unwrapping(const struct visit *v, const struct flow *f)
{
	return v->wrapped && f->exit != POD && !(v->side == EGRESS && f->exit == UPLINK);
}

// passes_guard repeats the rules of egress addresses: a packet goes to the holder, or leaves with an address that this
// node holds. From another node, that must be the address which its frame asks for.
INLINE bool passes_guard(const struct visit *v, const struct flow *f, bool v6)
{
	if (f->reply && v->side == EGRESS)
		return is_own_mac(v->to);
	if (f->reply)
		return mac_of_held(v->packet.ends.dst, v6);
	if (v->side == POD && f->exit == EGRESS)
		return true;
	const u16 *mac = mac_of_held(f->ends.src, v6);
	return mac && (v->side == POD || (v->side == EGRESS && same_mac(v->to, mac)));
}

// is_of_ipvs says that the server has another address or port than the client uses, though not by conntrack's
// NAT. IPVS does that, and has to see every packet, since it keeps a table of its own.
INLINE bool is_of_ipvs(struct nf_conn *ct, const struct flow *f, const struct packet *p, bool v6)
{
	if (ct->status & IPS_DST_NAT)
		return false;
	if (f->reply)
		return f->ends.sport != p->ends.sport || !same_addr(f->ends.src, p->ends.src, v6);
	return f->ends.dport != p->ends.dport || !same_addr(f->ends.dst, p->ends.dst, v6);
}

// judge decides by a packet's conntrack entry and its route, and writes both to the memo.
INLINE enum verdict judge(struct __sk_buff *skb, struct visit *v, struct nf_conn *ct, struct flow_memo *m, bool v6)
{
	const struct packet *p = &v->packet;
	struct flow *f = &m->flow;
	struct mark mark = mark_of(ct);
	if (p->flags == TCP_SYN) {
		if (has_own_source(v, v6))
			meet_syn(ct, mark, find_tracker(key_of_flow(p, f, v6), &f->tracker));
		return HAND_BACK;
	}
	f->translated = is_translated(ct);
	f->exit = side_of(mark, !f->reply);
	if (mark.foreign || side_of(mark, f->reply) != v->side || f->exit == NONE || is_unusual(ct))
		return HAND_BACK;
	if (mark.egress && !passes_guard(v, f, v6))
		return HAND_BACK;
	if (needs_unwrapping(v, f) || is_of_ipvs(ct, f, p, v6) || is_lookup(p, f))
		return HAND_BACK;

	const struct route *route = recall_route(skb, v, m, v6);
	if (route)
		m->route = *route;
	else if (!has_own_source(v, v6))
		return HAND_BACK;
	if (p->proto == IPPROTO_TCP)
		return keep_tcp(ct, f, v, route, v6) ? CARRY : HAND_BACK;
	return route && keep_udp(ct) ? CARRY : HAND_BACK;
}

// decide asks conntrack and the routing table about a packet. If it can be carried, the memo says how.
INLINE enum verdict decide(struct __sk_buff *skb, struct visit *v, struct flow_memo *m, bool v6)
{
	const struct packet *p = &v->packet;
	bool known = memo_is_of(m, v->now, v->link, p, v6);
	m->asked.in = 0;
	bool reply;
	struct nf_conn *ct = find_entry(skb, p, &reply, v6);
	if (!ct)
		return HAND_BACK;
	m->asked = (struct question){v->now, v->link, p->ends, p->proto, v6};
	if (!known || m->class != p->class || m->size < p->size)
		m->size = size_that_fits(p);
	m->class = p->class;
	m->flow.reply = reply;
	read_ends(&m->flow.ends, ct, reply, v6);
	u32 old_link = m->route.out;
	enum verdict verdict = judge(skb, v, ct, m, v6);
	if (verdict == HAND_BACK && is_stray_reset(ct, &m->flow, p, v6))
		verdict = DROP;
	bpf_ct_release(ct);

	if (m->route.out != old_link)
		m->size = size_that_fits(p);
	if (verdict != CARRY || m->route.unresolved)
		m->asked.in = 0;
	return verdict;
}

// The verifier checks a global function once, and not again for each way that leads to it.

GLOBAL int decide4(struct __sk_buff *skb, struct visit *v, struct flow_memo *m)
{
	return v && m ? decide(skb, v, m, false) : HAND_BACK;
}

GLOBAL int decide6(struct __sk_buff *skb, struct visit *v, struct flow_memo *m)
{
	return v && m ? decide(skb, v, m, true) : HAND_BACK;
}

// recall says whether the memo serves a packet. A TCP packet's tracker then follows it.
INLINE bool recall(struct visit *v, const struct flow_memo *m, bool v6)
{
	const struct packet *p = &v->packet;
	const struct flow *f = &m->flow;
	if (!memo_is_of(m, v->now, v->link, p, v6) || m->size < p->size || m->class != p->class || needs_unwrapping(v, f))
		return false;
	if (p->proto != IPPROTO_TCP)
		return true;
	struct tracker *t = tracker_at(f->tracker);
	if (!t || t->generation != f->generation || p->flags & (TCP_SYN | TCP_RST) || (p->flags && f->shows_close))
		return false;
	follow(t, f->reply, f->scale, p);
	v->followed = true;
	return is_up_to_date(f, t, p);
}
