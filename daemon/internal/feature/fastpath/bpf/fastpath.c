// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// The fast path. It runs where a packet enters the node, and forwards it at
// once if netfilter has granted its flow (see grant.go). It asks conntrack
// and the routing table where the packet goes. Whatever it declines goes on
// untouched.

#include "decide.h"

char _license[] SEC("license") = "Dual BSD/GPL";

#define DECLINE TC_ACT_UNSPEC

// arrival is how a packet came in.
struct arrival {
	enum side side;
	u32 link;
	u32 overhead; // of the tunnel headers that it still has
	u8 outer_ecn;
};

// needs_device says that the tunnel device has to unwrap a packet, to pass on a congestion mark.
INLINE bool needs_device(const struct arrival *a, const struct packet *p, bool v6)
{
	u8 ecn = traffic_class(p->class, v6) & ECN_MASK;
	return p->flags == TCP_SYN || !p->summed || (a->outer_ecn && a->outer_ecn != ecn);
}

// read_destination copies the MAC for which the frame at an offset is.
INLINE bool read_destination(struct __sk_buff *skb, u32 at, u16 *mac)
{
	void *data = headers(skb, at + sizeof(struct eth));
	if (data)
		EACH(i, 3) mac[i] = ((struct eth *)(data + at))->macs.dst[i];
	return data;
}

INLINE int forward(struct __sk_buff *skb, const struct arrival *a, bool v6)
{
	struct visit v = {.link = a->link, .side = a->side, .wrapped = a->overhead};
	struct packet *p = &v.packet;
	if (!parse(skb, a->overhead, p, v6) || (p->proto == IPPROTO_UDP && ntohs(p->ends.dport) == tunnel_port))
		return DECLINE;
	if (a->overhead && needs_device(a, p, v6))
		return DECLINE;

	struct flow_memo *m = memo_for(&flow_memos, &p->ends, ports_of(&p->ends), v6);
	if (!m)
		return DECLINE;
	v.now = bpf_jiffies64();
	if (!recall(&v, m, v6)) {
		if (a->side == EGRESS && !read_destination(skb, a->overhead, v.to))
			return DECLINE;
		enum verdict verdict = v6 ? decide6(skb, &v, m) : decide4(skb, &v, m);
		if (verdict != CARRY)
			return verdict == DROP ? TC_ACT_SHOT : DECLINE;
		if (counts_flows)
			m->slot = v6 ? slot_of6(&v, m) : slot_of4(&v, m);
	}
	if (counts_flows)
		count_bytes(m, skb->len - a->overhead - sizeof(struct eth));
	const struct flow *f = &m->flow;
	const struct route *route = &m->route;

	// A packet that is half rewritten cannot be handed back.
	if (a->overhead && !unwrap(skb, a->overhead, v6))
		return TC_ACT_SHOT;
	if (f->translated && !translate(skb, p, &f->ends, v6))
		return TC_ACT_SHOT;
	if (!hop(skb, &route->macs, v6))
		return TC_ACT_SHOT;

	// A capture on a veth sees only what the veth sends.
	if (f->exit == POD && !route->unresolved)
		return route->watched ? bpf_redirect(route->out, 0) : bpf_redirect_peer(route->out, 0);
	if ((f->exit == TUNNEL && a->side == POD) || (serves_egress && f->exit == EGRESS))
		return wrap(skb, p, &route->macs, f->exit, v.now, v6);
	// Going through the neighbour entry now and then keeps the kernel checking that it is still right.
	if (v.next.family)
		return bpf_redirect_neigh(route->out, &v.next, sizeof(v.next), 0);
	return bpf_redirect(route->out, 0);
}

INLINE int enter(struct __sk_buff *skb, u16 protocol, const struct arrival *a)
{
	if (protocol == htons(ETH_P_IP))
		return forward(skb, a, false);
	if (protocol == htons(ETH_P_IPV6))
		return forward(skb, a, true);
	return DECLINE;
}

INLINE bool is_plain(struct __sk_buff *skb, enum side side)
{
	bool for_node = skb->pkt_type == PACKET_HOST || (side == EGRESS && skb->pkt_type == PACKET_MULTICAST);
	// A tagged frame belongs to a VLAN device above this link.
	return for_node && !skb->vlan_present && !skb->mark;
}

INLINE int enter_wrapped(struct __sk_buff *skb, const struct outer *o, bool v6)
{
	struct arrival a = {o->side, tunnel_of(o->side), OVERHEAD(v6), o->class & ECN_MASK};
	return enter(skb, o->overlay->eth.proto, &a);
}

SEC("tc") int podway_pod(struct __sk_buff *skb)
{
	struct arrival a = {POD, skb->ifindex};
	return is_plain(skb, POD) ? enter(skb, skb->protocol, &a) : DECLINE;
}

INLINE enum side side_of_link(u32 link)
{
	if (link == uplink)
		return UPLINK;
	if (link == tunnel)
		return TUNNEL;
	return serves_egress && link == egress_tunnel ? EGRESS : NONE;
}

SEC("tc") int podway_node(struct __sk_buff *skb)
{
	u32 link = skb->ifindex;
	enum side side = side_of_link(link);
	if (side == NONE || !is_plain(skb, side))
		return DECLINE;
	u16 protocol = skb->protocol;
	if (side == UPLINK && (tunnel || tunnel_of(EGRESS))) {
		struct outer o;
		if (protocol == htons(ETH_P_IP) && !own_end.v6 && from_peer(skb, &o, false))
			return enter_wrapped(skb, &o, false);
		if (protocol == htons(ETH_P_IPV6) && own_end.v6 && from_peer(skb, &o, true))
			return enter_wrapped(skb, &o, true);
	}
	struct arrival a = {side, link};
	return enter(skb, protocol, &a);
}

// podway_proof runs on the uplink's egress, and changes no packet.
SEC("tc") int podway_proof(struct __sk_buff *skb)
{
	// The device's packets have come in by no link, unlike those that were forwarded or wrapped here.
	if (skb->ingress_ifindex || skb->vlan_present || skb->mark)
		return DECLINE;
	if (skb->protocol == htons(ETH_P_IP) && !own_end.v6)
		prove(skb, false);
	else if (skb->protocol == htons(ETH_P_IPV6) && own_end.v6)
		prove(skb, true);
	return DECLINE;
}
