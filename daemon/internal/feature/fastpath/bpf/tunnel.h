// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Writing and stripping the tunnel's headers, in place of the VXLAN device.
//
// The programs only repeat what the kernel has just done. When a packet of the
// device leaves the uplink whole and in clear, it has passed the routes, the
// neighbour table, the firewall and IPsec, and that peer is "proven" for a
// moment. For any other peer the device serves, which may prove it again.
#pragma once

#include "egress.h"

#define PROOF_US 100000
#define OUTER_TTL 64

// overlay is what follows the outer IP header.
struct overlay {
	struct udp udp;
	struct vxlan vxlan;
	struct eth eth;
} __attribute__((packed, aligned(2)));

// OVERHEAD is what the tunnel adds to a packet, and also where the inner frame starts.
#define OVERHEAD(v6) (L3_SIZE(v6) + sizeof(struct udp) + sizeof(struct vxlan) + sizeof(struct eth))

// The device's settings, as ownEnd in tunnel.go.
struct tunnel_end {
	u32 source[4];
	u16 mac[3];
	u16 first_port, ports; // the range of source ports
	u16 v6;
};

volatile struct tunnel_end own_end = {};

// As peer in tunnel.go. The daemon writes only the endpoint.
struct peer {
	u32 endpoint[4];
	u64 proven_until; // in jiffies
	struct macs macs;
	u32 largest; // of the outer packets that proved it
};

// peers is keyed by the MAC of each peer's tunnel device.
struct {
	int (*type)[BPF_MAP_TYPE_HASH];
	int (*map_flags)[BPF_F_NO_PREALLOC];
	int (*max_entries)[8192];
	u16 (*key)[3];
	struct peer *value;
} peers SEC(".maps");

// An egress address moves between nodes, so the programs learn these two maps from the device's packets alone.
// egress_peers is keyed by the frame's destination. egress_senders says until when each of their endpoints is proven.
struct {
	int (*type)[BPF_MAP_TYPE_LRU_HASH];
	int (*max_entries)[8192];
	u16 (*key)[3];
	struct peer *value;
} egress_peers SEC(".maps");

struct {
	int (*type)[BPF_MAP_TYPE_LRU_HASH];
	int (*max_entries)[8192];
	u32 (*key)[4];
	u64 *value;
} egress_senders SEC(".maps");

INLINE struct peer *peer_at(const u16 *mac, enum side side)
{
	u16 key[3] = {mac[0], mac[1], mac[2]};
	if (serves_egress && side == EGRESS)
		return bpf_map_lookup_elem(&egress_peers, key);
	return bpf_map_lookup_elem(&peers, key);
}

INLINE u32 vni_of(enum side side)
{
	return htonl((serves_egress && side == EGRESS ? egress_vni : vni) << 8);
}

INLINE bool is_own_mac(const u16 *mac)
{
	return mac[0] == own_end.mac[0] && mac[1] == own_end.mac[1] && mac[2] == own_end.mac[2];
}

INLINE bool is_own_source(const u32 *addr, bool v6)
{
	u32 differ = 0;
	EACH(i, WORDS(v6)) differ |= addr[i] ^ own_end.source[i];
	return !differ;
}

INLINE u64 sum_words(const void *words, int count)
{
	u64 sum = 0;
	EACH(i, count) sum += ((const u32 *)words)[i];
	return sum;
}

// outer is the headers of a tunnel packet. The pointers hold until the packet is changed.
struct outer {
	struct eth *eth;
	u32 *src, *dst;
	struct overlay *overlay;
	u8 class;
	u8 side; // TUNNEL or EGRESS
};

// parse_outer accepts a whole packet of one of Podway's tunnels.
INLINE bool parse_outer(struct __sk_buff *skb, struct outer *o, bool v6)
{
	o->eth = pulled(skb, sizeof(struct eth) + OVERHEAD(v6));
	if (!o->eth)
		return false;
	o->overlay = (void *)o->eth + L4_OFFSET(v6);
	if (o->overlay->udp.dport != htons(tunnel_port))
		return false;
	u32 payload = skb->len - L4_OFFSET(v6);
	if (v6) {
		struct ip6 *ip = (void *)(o->eth + 1);
		if ((*(u8 *)ip >> 4) != 6 || ip->proto != IPPROTO_UDP || ntohs(ip->len) != payload || !o->overlay->udp.check)
			return false;
		o->src = ip->addrs;
		o->class = traffic_class(ip->flow, true);
	} else {
		struct ip4 *ip = (void *)(o->eth + 1);
		if (ip->version_ihl != 0x45 || ip->proto != IPPROTO_UDP || ip->fragment & htons(IP_FRAGMENT) ||
		    ntohs(ip->len) != sizeof(*ip) + payload || fold(sum_words(ip, 5)) != 0xffff)
			return false;
		o->src = ip->addrs;
		o->class = ip->tos;
	}
	o->dst = o->src + WORDS(v6);
	o->side = serves_egress && o->overlay->vxlan.vni == vni_of(EGRESS) ? EGRESS : TUNNEL;
	return ntohs(o->overlay->udp.len) == payload && o->overlay->vxlan.flags == htonl(VXLAN_HAS_VNI) &&
	       o->overlay->vxlan.vni == vni_of(o->side) && tunnel_of(o->side);
}

// Kernels differ in whether the device uses the last port of the range. This is 1 if it does.
volatile u32 uses_last_port = 0;

// source_port is the one that the device picks, so that a flow takes one way through the network.
INLINE u16 source_port(u32 hash, u32 with_last)
{
	hash ^= hash << 16;
	return htons(own_end.first_port + ((u64)hash * (own_end.ports + with_last) >> 32));
}

// learn_endpoint notes where the device of egress addresses sends the frames for a MAC.
INLINE void learn_endpoint(const struct outer *o, bool v6)
{
	const u16 *mac = o->overlay->eth.macs.dst;
	const struct peer *known = peer_at(mac, EGRESS);
	if (known && same_addr(o->dst, known->endpoint, v6))
		return;
	u16 key[3] = {mac[0], mac[1], mac[2]};
	struct peer learnt = {};
	EACH(i, WORDS(v6)) learnt.endpoint[i] = o->dst[i];
	bpf_map_update_elem(&egress_peers, key, &learnt, 0);
}

INLINE void prove_sender(const u32 *endpoint, u64 until, bool v6)
{
	u32 key[4];
	map_address(key, endpoint, v6);
	bpf_map_update_elem(&egress_senders, key, &until, 0);
}

// prove takes note of a packet that leaves the uplink.
INLINE void prove(struct __sk_buff *skb, bool v6)
{
	struct outer o;
	// A DSCP comes from a firewall rule, which then has to see every packet.
	if (!parse_outer(skb, &o, v6) || o.class & ~ECN_MASK || !is_own_source(o.src, v6))
		return;
	if (o.side == EGRESS) {
		// The daemon writes its own messages, which say nothing of the device.
		u16 carried = o.overlay->eth.proto;
		if (carried != htons(ETH_P_IP) && carried != htons(ETH_P_IPV6))
			return;
		learn_endpoint(&o, v6);
	}
	struct peer *peer = peer_at(o.overlay->eth.macs.dst, o.side);
	if (!peer || !same_addr(o.dst, peer->endpoint, v6))
		return;
	u32 with_last = uses_last_port;
	u16 sport = o.overlay->udp.sport;
	if (sport != source_port(skb->hash, with_last) && sport == source_port(skb->hash, !with_last))
		uses_last_port = !with_last;

	u32 size = skb->gso_size ? 0 : skb->len - sizeof(struct eth);
	u64 now = bpf_jiffies64();
	if (now >= peer->proven_until) {
		peer->macs = o.eth->macs;
		peer->largest = size;
		peer->proven_until = now + PROOF_US / jiffy_us;
		if (o.side == EGRESS)
			prove_sender(o.dst, peer->proven_until, v6);
	} else if (size > peer->largest) {
		peer->largest = size;
	}
}

// sum_inner returns the sum of an IP packet without reading its payload: with
// its checksum in place, a TCP or UDP segment sums to minus its pseudo-header.
// That holds too if a NIC is yet to fill the checksum in.
INLINE u64 sum_inner(void *ip, const struct packet *p, bool v6)
{
	const int words = L3_SIZE(v6) / 4;
	u64 pseudo = sum_words(ip + L3_SIZE(v6) - 2 * 4 * WORDS(v6), 2 * WORDS(v6));
	pseudo += htons(p->proto) + htons(p->size - L3_SIZE(v6));
	return sum_words(ip, words) + (u16)~fold(pseudo);
}

// write_outer fills in the room before a packet.
INLINE void write_outer(struct eth *eth, const struct peer *peer, const struct packet *p, enum side side, u16 sport,
			u16 id, u64 sum, bool outer6, bool v6)
{
	struct overlay *o = (void *)eth + L4_OFFSET(outer6);
	u16 length = htons(sizeof(*o) + p->size);
	o->udp = (struct udp){sport, htons(tunnel_port), length, 0};
	o->vxlan = (struct vxlan){htonl(VXLAN_HAS_VNI), vni_of(side)};
	o->eth = *eth;
	eth->macs = peer->macs;
	eth->proto = htons(outer6 ? ETH_P_IPV6 : ETH_P_IP);

	u32 *addrs = (void *)o - 2 * 4 * WORDS(outer6);
	EACH(i, WORDS(outer6)) {
		addrs[i] = own_end.source[i];
		addrs[WORDS(outer6) + i] = peer->endpoint[i];
	}
	u8 ecn = traffic_class(p->class, v6) & ECN_MASK;
	if (ecn == ECN_CE)
		ecn = ECN_ECT0;
	if (outer6) {
		struct ip6 *ip = (void *)(eth + 1);
		ip->flow = htonl(6 << 28 | ecn << 20);
		ip->len = length;
		ip->proto = IPPROTO_UDP;
		ip->ttl = OUTER_TTL;
	} else {
		struct ip4 *ip = (void *)(eth + 1);
		ip->version_ihl = 0x45;
		ip->tos = ecn;
		ip->len = htons(OVERHEAD(false) + p->size);
		ip->id = id;
		ip->fragment = 0;
		ip->ttl = OUTER_TTL;
		ip->proto = IPPROTO_UDP;
		ip->check = 0;
		ip->check = ~fold(sum_words(ip, 5));
	}

	sum += sum_words(addrs, 2 * WORDS(outer6)) + htons(IPPROTO_UDP) + length;
	sum += sum_words(o, sizeof(*o) / 4) + o->eth.proto;
	o->udp.check = (u16)~fold(sum) ?: 0xffff;
}

INLINE int wrap_in(struct __sk_buff *skb, const struct peer *peer, const struct packet *p, enum side side, bool outer6,
		   bool v6)
{
	void *data = headers(skb, L4_OFFSET(v6));
	if (!data || OVERHEAD(outer6) + p->size > peer->largest)
		return bpf_redirect(tunnel_of(side), 0);
	u64 sum = sum_inner(data + sizeof(struct eth), p, v6);
	u16 sport = source_port(bpf_get_hash_recalc(skb), uses_last_port), id = bpf_get_prandom_u32();
	u64 flags = (outer6 ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV6 : BPF_F_ADJ_ROOM_ENCAP_L3_IPV4) | BPF_F_ADJ_ROOM_ENCAP_L4_UDP |
		    BPF_F_ADJ_ROOM_ENCAP_L2_ETH | sizeof(struct eth) << BPF_ADJ_ROOM_ENCAP_L2_SHIFT;
	if (bpf_skb_adjust_room(skb, OVERHEAD(outer6), BPF_ADJ_ROOM_MAC, flags))
		return bpf_redirect(tunnel_of(side), 0);
	data = headers(skb, sizeof(struct eth) + OVERHEAD(outer6));
	if (!data)
		return TC_ACT_SHOT;
	write_outer(data, peer, p, side, sport, id, sum, outer6, v6);
	return bpf_redirect(uplink, 0);
}

// wrap sends a frame that is ready for the tunnel device. A batch (GSO) goes
// through the device, since a program cannot ask for an outer checksum on each segment.
INLINE int wrap(struct __sk_buff *skb, const struct packet *p, const struct macs *macs, enum side side, u64 now,
		bool v6)
{
	const struct peer *peer = peer_at(macs->dst, side);
	if (!peer || now >= peer->proven_until || skb->gso_size || !p->summed || !uplink)
		return bpf_redirect(tunnel_of(side), 0);
	return own_end.v6 ? wrap_in(skb, peer, p, side, true, v6) : wrap_in(skb, peer, p, side, false, v6);
}

INLINE bool can_unwrap_batches(void)
{
	return KERNEL_HAS(enum bpf_adj_room_flags, BPF_F_ADJ_ROOM_DECAP_L4_UDP);
}

// from_egress_sender leaves a batch that is to be sent on to the device. passes_guard checks the frame's MAC.
INLINE bool from_egress_sender(struct __sk_buff *skb, const struct outer *o, bool v6)
{
	if (skb->gso_size && !is_own_mac(o->overlay->eth.macs.dst))
		return false;
	u32 key[4];
	map_address(key, o->src, v6);
	const u64 *proven_until = bpf_map_lookup_elem(&egress_senders, key);
	return proven_until && bpf_jiffies64() < *proven_until;
}

// from_peer accepts a tunnel packet from a proven peer to this node's device.
INLINE bool from_peer(struct __sk_buff *skb, struct outer *o, bool v6)
{
	if (!parse_outer(skb, o, v6) || !is_own_source(o->dst, v6) || (skb->gso_size && !can_unwrap_batches()))
		return false;
	if (o->side == EGRESS)
		return from_egress_sender(skb, o, v6);
	if (!is_own_mac(o->overlay->eth.macs.dst))
		return false;
	const struct peer *peer = peer_at(o->overlay->eth.macs.src, TUNNEL);
	return peer && same_addr(o->src, peer->endpoint, v6) && bpf_jiffies64() < peer->proven_until;
}

// unwrap strips the outer headers. It leaves the outer checksum unchecked, as the pod checks the inner one.
INLINE bool unwrap(struct __sk_buff *skb, u32 overhead, bool v6)
{
	u64 flags = BPF_F_ADJ_ROOM_FIXED_GSO | BPF_F_ADJ_ROOM_NO_CSUM_RESET |
		    (v6 ? BPF_F_ADJ_ROOM_DECAP_L3_IPV6 : BPF_F_ADJ_ROOM_DECAP_L3_IPV4);
	if (can_unwrap_batches())
		flags |= BPF_F_ADJ_ROOM_DECAP_L4_UDP;
	if (bpf_skb_adjust_room(skb, -overhead, BPF_ADJ_ROOM_MAC, flags))
		return false;
	bpf_csum_level(skb, BPF_CSUM_LEVEL_DEC); // what a NIC said of the outer checksum says nothing of the inner
	struct eth *eth = headers(skb, sizeof(*eth));
	if (eth)
		eth->proto = htons(v6 ? ETH_P_IPV6 : ETH_P_IP);
	return eth;
}
