// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// The fast path. It runs where a packet enters the node, and forwards it at
// once if netfilter has granted its flow (see grant.go). It has no table of flows
// or peers: it asks conntrack and the routing table. Whatever it declines goes
// on untouched.

#include "memo.h"

char _license[] SEC("license") = "Dual BSD/GPL";

#define DECLINE TC_ACT_UNSPEC

// Set before loading.
const volatile u32 grant_shift = 0; // of the four bits in the connection mark
const volatile u32 jiffy_us = 0;

// The links' indexes, or 0 for a link that must not be used.
volatile u32 uplink = 0;
volatile u32 tunnel = 0;
// No flow to this UDP port is granted, so the tunnel's own packets need no lookup.
volatile u32 tunnel_port = 0;

// pods holds the address of each pod whose veth may be skipped, and the index
// of that veth. IPv4 addresses are mapped into IPv6.
struct {
	int (*type)[BPF_MAP_TYPE_HASH];
	int (*map_flags)[BPF_F_NO_PREALLOC];
	int (*max_entries)[8192];
	u32 (*key)[4];
	u32 *value;
} pods SEC(".maps");

INLINE bool pod_at(const u32 *addr, u32 ifindex, bool v6)
{
	u32 mapped[4] = {0, 0, htonl(0xffff), addr[0]};
	u32 *veth = bpf_map_lookup_elem(&pods, v6 ? addr : mapped);
	return veth && *veth == ifindex;
}

// lifetime returns the timeout, in jiffies, that conntrack would give the entry
// for one more packet, or 0 if conntrack must see that packet.
INLINE u32 lifetime(struct nf_conn *ct, u8 proto)
{
	const u32 unusual = IPS_SEQ_ADJUST | IPS_DYING | IPS_FIXED_TIMEOUT | IPS_HELPER | IPS_OFFLOAD;
	if ((ct->status & (IPS_ASSURED | unusual)) != IPS_ASSURED)
		return 0;
	struct net *net = ct->ct_net.net;
	if (proto == IPPROTO_UDP)
		return net->ct.nf_ct_proto.udp.timeouts[UDP_CT_REPLIED];
	// After a stray SYN or RST, conntrack needs the next packet to tell what it meant.
	if (ct->proto.tcp.state != TCP_CONNTRACK_ESTABLISHED || ct->proto.tcp.last_index != TCP_ACK_SET)
		return 0;
	// A strict conntrack would call the flow's FIN or RST invalid, having missed its data.
	if (!net->ct.nf_ct_proto.tcp.tcp_be_liberal || !net->ct.nf_ct_proto.tcp.tcp_ignore_invalid_rst)
		return 0;
	return net->ct.nf_ct_proto.tcp.timeouts[TCP_CONNTRACK_ESTABLISHED];
}

// reverse reads the ends of a packet that answers the tuple.
INLINE void reverse(struct ends *e, struct nf_conntrack_tuple *t, bool v6)
{
	EACH(i, WORDS(v6)) {
		e->src[i] = t->dst.u3.all[i];
		e->dst[i] = t->src.u3.all[i];
	}
	e->sport = t->dst.u.all;
	e->dport = t->src.u.all;
}

// reopen ends the entry of a flow that was reset, for a SYN that uses its ports
// again. Conntrack would have closed it, had it known the sequence numbers. Left
// alone, it would send the new connection to the old one's backend.
INLINE void reopen(struct nf_conn *ct)
{
	if (ct->proto.tcp.state == TCP_CONNTRACK_ESTABLISHED && ct->proto.tcp.last_index == TCP_RST_SET)
		bpf_ct_change_timeout(ct, 0);
}

// granted reads the entry of a flow that may be shortened, and keeps it alive.
INLINE bool granted(struct nf_conn *ct, bool reply, const struct packet *p, enum side entry, struct flow *f, bool v6)
{
	u32 mark = ct->mark, shift = grant_shift;
	if (mark & ~(0xf << shift))
		return false;
	enum side original = mark >> shift & 3, replies = mark >> shift >> 2;
	f->exit = reply ? original : replies;
	if ((reply ? replies : original) != entry || f->exit == NONE)
		return false;
	if (p->opens) {
		reopen(ct);
		return false;
	}

	u64 jiffies = lifetime(ct, p->proto);
	if (!jiffies)
		return false;
	u64 ms = jiffies * jiffy_us / 1000;
	if (bpf_ct_change_timeout(ct, ms < 0x7fffffff ? ms : 0x7fffffff))
		return false;

	f->translated = ct->status & (IPS_SRC_NAT | IPS_DST_NAT);
	if (reply) {
		reverse(&f->ends, &ct->tuplehash[0].tuple, v6);
		asm volatile("" ::: "memory"); // merged branches would hide the offsets from the verifier
	} else {
		reverse(&f->ends, &ct->tuplehash[1].tuple, v6);
	}
	return true;
}

INLINE bool find_flow(struct __sk_buff *skb, const struct packet *p, enum side entry, struct flow *f, bool v6)
{
	struct bpf_sock_tuple t;
	u32 *addrs = v6 ? t.ipv6.addrs : t.ipv4.addrs;
	EACH(i, WORDS(v6)) {
		addrs[i] = p->ends.src[i];
		addrs[WORDS(v6) + i] = p->ends.dst[i];
	}
	*(v6 ? &t.ipv6.sport : &t.ipv4.sport) = p->ends.sport;
	*(v6 ? &t.ipv6.dport : &t.ipv4.dport) = p->ends.dport;

	struct bpf_ct_opts opts = {.netns_id = BPF_F_CURRENT_NETNS, .l4proto = p->proto};
	struct nf_conn *ct = bpf_skb_ct_lookup(skb, &t, v6 ? sizeof(t.ipv6) : sizeof(t.ipv4), &opts, sizeof(opts));
	if (!ct)
		return false;
	bool ok = granted(ct, opts.dir, p, entry, f, v6);
	bpf_ct_release(ct);
	return ok;
}

// find_route asks what the kernel would ask, rules included: after the
// destination is translated and before the source is. It fails for a packet
// that is too big, and for a next hop that is not resolved.
INLINE bool find_route(struct __sk_buff *skb, const struct packet *p, const struct flow *f,
		       struct bpf_fib_lookup *route, bool v6)
{
	*route = (struct bpf_fib_lookup){
		.family = v6 ? AF_INET6 : AF_INET,
		.l4_protocol = p->proto,
		.sport = p->ends.sport,
		.dport = f->ends.dport,
		.tot_len = p->size,
		.ifindex = skb->ifindex,
		.flowinfo = p->class,
	};
	EACH(i, WORDS(v6)) {
		route->src[i] = p->ends.src[i];
		route->dst[i] = f->ends.dst[i];
	}
	if (bpf_fib_lookup(skb, route, sizeof(*route), 0))
		return false;
	if (f->exit == POD)
		return pod_at(f->ends.dst, route->ifindex, v6);
	return route->ifindex == (f->exit == UPLINK ? uplink : tunnel);
}

INLINE bool rewrite(struct __sk_buff *skb, const struct packet *p, const struct memo *m, bool v6)
{
	return (!m->flow.translated || translate(skb, p, &m->flow.ends, v6)) && hop(skb, &m->macs, v6);
}

// repeat carries a packet as the memo says. One that is half rewritten cannot be handed back.
INLINE int repeat(struct __sk_buff *skb, const struct packet *p, const struct memo *m, bool v6)
{
	if (!rewrite(skb, p, m, v6))
		return TC_ACT_SHOT;
	return m->flow.exit == POD ? bpf_redirect_peer(m->out, 0) : bpf_redirect(m->out, 0);
}

INLINE int forward(struct __sk_buff *skb, enum side entry, bool v6)
{
	struct packet p = {};
	if (!parse(skb, &p, v6) || (p.proto == IPPROTO_UDP && ntohs(p.ends.dport) == tunnel_port))
		return DECLINE;
	struct memo *m = memo_for(&p.ends, v6);
	if (!m)
		return DECLINE;
	u64 now = bpf_jiffies64();
	bool known = covers(m, now, skb->ifindex, &p, v6);
	// A bare ACK may answer a FIN or end a handshake, and then conntrack must see it.
	if (known && !p.bare && !p.opens)
		return repeat(skb, &p, m, v6);

	struct flow f = {};
	if ((entry == POD && !known && !pod_at(p.ends.src, skb->ifindex, v6)) || !find_flow(skb, &p, entry, &f, v6)) {
		if (known)
			m->in = 0;
		return DECLINE;
	}
	if (known && f.exit == m->flow.exit && same_ends(&f.ends, &m->flow.ends, v6))
		return repeat(skb, &p, m, v6);

	struct bpf_fib_lookup route;
	if (!find_route(skb, &p, &f, &route, v6))
		return DECLINE;
	m->jiffy = now;
	m->in = skb->ifindex;
	m->out = route.ifindex;
	m->packet = p;
	m->flow = f;
	EACH(i, 3) {
		m->macs.dst[i] = route.dmac[i];
		m->macs.src[i] = route.smac[i];
	}
	if (!rewrite(skb, &p, m, v6))
		return TC_ACT_SHOT;
	if (f.exit == POD)
		return bpf_redirect_peer(route.ifindex, 0);
	// Going through the neighbour entry keeps the kernel checking that it is still right.
	struct bpf_redir_neigh next = {route.family, {route.dst[0], route.dst[1], route.dst[2], route.dst[3]}};
	return bpf_redirect_neigh(route.ifindex, &next, sizeof(next), 0);
}

INLINE int enter(struct __sk_buff *skb, enum side entry)
{
	// A tagged frame belongs to a VLAN device above this link.
	if (skb->pkt_type != PACKET_HOST || skb->vlan_present || skb->mark)
		return DECLINE;
	if (skb->protocol == htons(ETH_P_IP))
		return forward(skb, entry, false);
	if (skb->protocol == htons(ETH_P_IPV6))
		return forward(skb, entry, true);
	return DECLINE;
}

SEC("tc") int podway_pod(struct __sk_buff *skb)
{
	return enter(skb, POD);
}

SEC("tc") int podway_node(struct __sk_buff *skb)
{
	u32 link = skb->ifindex;
	if (link != uplink && link != tunnel)
		return DECLINE;
	return enter(skb, link == uplink ? UPLINK : TUNNEL);
}
