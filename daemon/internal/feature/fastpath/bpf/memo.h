// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Asking conntrack and the routing table is most of a packet's cost, so each
// CPU remembers their answers until the kernel's next timer tick, which is 1 to
// 10 ms away. That is too short for anything to need invalidating.
#pragma once

#include "flow.h"

#define MEMO_BITS 8
#define MEMOS(name, memo)                                \
	struct {                                         \
		int (*type)[BPF_MAP_TYPE_PERCPU_ARRAY]; \
		int (*max_entries)[1 << MEMO_BITS];      \
		u32 *key;                                \
		memo *value;                             \
	} name SEC(".maps")

// question is what a memo answers, and when.
struct question {
	u64 jiffy;
	u32 in; // the link's index, or 0 while the memo is empty
	struct ends ends;
	u8 proto;
	bool v6;
};

struct route {
	u32 out; // the link's index
	struct macs macs;
	bool watched;
	bool unresolved; // the next hop has no MAC yet
};

// A flow_memo repeats its route, so that a busy flow needs one lookup.
struct flow_memo {
	struct question asked;
	u32 class;
	u16 size;
	struct flow flow;
	struct route route;
	u32 slot; // in which its bytes are counted: see count.h
};

// The ends of a route_memo are those of a packet while it is routed: its
// destination is translated, and its source is not yet.
struct route_memo {
	struct question asked;
	u32 class;
	u16 size;    // a larger packet may not fit the route
	bool shared; // it holds for all flows between the two addresses
	enum side exit;
	struct route route;
};

MEMOS(flow_memos, struct flow_memo);
MEMOS(route_memos, struct route_memo);

// scratch holds what does not fit on the stack. A program and the functions that it calls share 512 bytes.
struct scratch {
	struct question question;
	struct bpf_fib_lookup found;
};

struct {
	int (*type)[BPF_MAP_TYPE_PERCPU_ARRAY];
	int (*max_entries)[1];
	u32 *key;
	struct scratch *value;
} scratches SEC(".maps");

// memo_for returns the one place in a map where an answer can be remembered.
INLINE void *memo_for(void *memos, const struct ends *e, u32 ports, bool v6)
{
	const u32 golden = 0x9e3779b1;
	// Every word counts: pods of different nodes often differ only in their range.
	u32 src = 0, dst = 0;
	EACH(i, WORDS(v6)) {
		src = src * golden + ntohl(e->src[i]);
		dst = dst * golden + ntohl(e->dst[i]);
	}
	u32 hash = (src * golden ^ src >> 15) * golden + dst;
	u32 slot = (hash * golden + ports) * golden >> (32 - MEMO_BITS);
	return bpf_map_lookup_elem(memos, &slot);
}

INLINE u32 ports_of(const struct ends *e)
{
	return e->sport | (u32)e->dport << 16;
}

INLINE bool same_time_and_hosts(const struct question *a, const struct question *b, bool v6)
{
	return a->jiffy == b->jiffy && a->in == b->in && a->v6 == v6 && same_hosts(&a->ends, &b->ends, v6);
}

INLINE bool same_question(const struct question *a, const struct question *b, bool v6)
{
	return same_time_and_hosts(a, b, v6) && a->proto == b->proto && ports_of(&a->ends) == ports_of(&b->ends);
}

// memo_is_of says whether a memo is of a packet's flow, and of this tick.
INLINE bool memo_is_of(const struct flow_memo *m, u64 now, u32 link, const struct packet *p, bool v6)
{
	const struct question *q = &m->asked;
	return q->jiffy == now && q->in == link && q->v6 == v6 && q->proto == p->proto && same_ends(&q->ends, &p->ends, v6);
}

INLINE bool route_holds(const struct route_memo *m, const struct packet *p, const struct question *q, enum side exit,
			bool v6)
{
	if (m->exit != exit || m->size < p->size || m->route.unresolved)
		return false;
	if (m->shared)
		return same_time_and_hosts(&m->asked, q, v6) && traffic_class(m->class, v6) == traffic_class(p->class, v6);
	return same_question(&m->asked, q, v6) && m->class == p->class;
}

// size_that_fits is the size for which a packet's route is asked. Small packets share one, which any link can
// carry, so that the data after a bare ACK need not ask again.
INLINE u16 size_that_fits(const struct packet *p)
{
	const u16 small = 512;
	return p->size > small ? p->size : small;
}

// ask_routes asks what the kernel would ask, rules included.
INLINE long ask_routes(struct __sk_buff *skb, const struct packet *p, const struct question *q, u32 in, u32 mark,
		       struct bpf_fib_lookup *route, bool v6)
{
	*route = (struct bpf_fib_lookup){
		.family = v6 ? AF_INET6 : AF_INET,
		.l4_protocol = p->proto,
		.sport = q->ends.sport,
		.dport = q->ends.dport,
		.tot_len = size_that_fits(p),
		.ifindex = in,
		.flowinfo = p->class,
		.mark = mark,
	};
	EACH(i, WORDS(v6)) {
		route->src[i] = q->ends.src[i];
		route->dst[i] = q->ends.dst[i];
	}
	return bpf_fib_lookup(skb, route, sizeof(*route), mark ? BPF_FIB_LOOKUP_MARK : 0);
}

// find_route gives a packet the mark that the rules of egress addresses would. It fails for a
// packet that is too big. An unresolved next hop is left to the normal path too, which
// reports a dead one. The exception is a bare ACK: no answer would restore its entry's timeout.
INLINE bool find_route(struct __sk_buff *skb, const struct visit *v, const struct question *q, enum side exit,
		       struct bpf_fib_lookup *route, bool *unresolved, bool v6)
{
	const struct packet *p = &v->packet;
	bool returns = serves_egress && exit == EGRESS && v->side != POD;
	long failure = ask_routes(skb, p, q, q->in, returns ? return_mark : 0, route, v6);
	// A pod's routing rule may lead to a holder. The answer names no link if the packet is too big for that one.
	u32 to_holder = egress_tunnel;
	bool steered = to_holder && (route->ifindex == to_holder || failure == BPF_FIB_LKUP_RET_FRAG_NEEDED);
	if (steered && v->side == POD && exit != EGRESS) {
		// Netfilter has seen this flow pass that rule, which does not match a packet from another link either.
		bool by_mark = routes_by_mark();
		failure = ask_routes(skb, p, q, by_mark ? q->in : to_holder, by_mark ? pass_mark : 0, route, v6);
	}
	bool bare_ack = p->proto == IPPROTO_TCP && !p->length && !p->flags;
	*unresolved = failure == BPF_FIB_LKUP_RET_NO_NEIGH && bare_ack && exit != TUNNEL && exit != EGRESS;
	if (failure && !*unresolved)
		return false;
	if (exit == POD)
		return pod_at(q->ends.dst, route->ifindex, v6);
	return route->ifindex == (exit == UPLINK ? uplink : tunnel_of(exit));
}

// has_own_source is false for a packet that a pod sends from an address which it does not have.
INLINE bool has_own_source(const struct visit *v, bool v6)
{
	return v->side != POD || pod_at(v->packet.ends.src, v->link, v6);
}

// recall_route is has_own_source and find_route. If it had to ask, it notes the next hop in the visit.
INLINE const struct route *recall_route(struct __sk_buff *skb, struct visit *v, const struct flow_memo *of_flow, bool v6)
{
	u32 first = 0;
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &first);
	if (!scratch)
		return 0;
	const struct packet *p = &v->packet;
	enum side exit = of_flow->flow.exit;
	struct question *q = &scratch->question;
	*q = of_flow->asked;
	EACH(i, WORDS(v6)) q->ends.dst[i] = of_flow->flow.ends.dst[i];
	q->ends.dport = of_flow->flow.ends.dport;

	struct route_memo *of_hosts = memo_for(&route_memos, &q->ends, 0, v6);
	if (!of_hosts)
		return 0;
	if (route_holds(of_hosts, p, q, exit, v6))
		return &of_hosts->route;
	struct route_memo *m = memo_for(&route_memos, &q->ends, ports_of(&q->ends), v6);
	if (!m)
		return 0;
	if (route_holds(m, p, q, exit, v6))
		return &m->route;

	struct bpf_fib_lookup *found = &scratch->found;
	bool unresolved;
	if (!has_own_source(v, v6) || !find_route(skb, v, q, exit, found, &unresolved, v6))
		return 0;
	// Podway's own routes have one next hop. Any other may pick one by the ports or the flow label.
	bool shared = exit != UPLINK || in_pod_range(q->ends.dst, v6);
	if (shared)
		m = of_hosts;
	m->asked = *q;
	m->class = p->class;
	m->size = size_that_fits(p);
	m->shared = shared;
	m->exit = exit;
	m->route.out = found->ifindex;
	m->route.unresolved = unresolved;
	m->route.watched = exit == POD && is_watched(m->route.out);
	EACH(i, 3) {
		m->route.macs.dst[i] = found->dmac[i];
		m->route.macs.src[i] = found->smac[i];
	}
	v->next = (struct bpf_redir_neigh){found->family, {found->dst[0], found->dst[1], found->dst[2], found->dst[3]}};
	return &m->route;
}
