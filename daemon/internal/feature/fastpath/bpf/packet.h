// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Reading and rewriting a packet. Every function takes the family as the
// constant v6, so the compiler makes one straight copy for each.
#pragma once

#include "kernel.h"

#define WORDS(v6) ((v6) ? 4 : 1) // of an address
#define L3_SIZE(v6) ((v6) ? sizeof(struct ip6) : sizeof(struct ip4))
#define L4_OFFSET(v6) (sizeof(struct eth) + L3_SIZE(v6))
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

struct ends {
	u32 src[4], dst[4];
	u16 sport, dport;
};

struct packet {
	struct ends ends;
	u32 class; // the TOS or the flow information, which routing rules can match
	u16 size;  // of the largest IP packet that this becomes on a wire
	u8 proto;
	bool summed; // its checksum is in use, and no padding follows it

	// TCP's.
	u32 seq, ack;
	u16 length; // of the data
	u16 window;
	u8 flags; // SYN, FIN and RST
};

INLINE bool same_addr(const u32 *a, const u32 *b, bool v6)
{
	u32 differ = 0;
	EACH(i, WORDS(v6)) differ |= a[i] ^ b[i];
	return !differ;
}

INLINE bool same_mac(const u16 *a, const u16 *b)
{
	return a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
}

INLINE bool same_hosts(const struct ends *a, const struct ends *b, bool v6)
{
	return same_addr(a->src, b->src, v6) && same_addr(a->dst, b->dst, v6);
}

INLINE bool same_ends(const struct ends *a, const struct ends *b, bool v6)
{
	return a->sport == b->sport && a->dport == b->dport && same_hosts(a, b, v6);
}

// traffic_class returns the DSCP and ECN bits of a packet's class.
INLINE u8 traffic_class(u32 class, bool v6)
{
	return v6 ? ntohl(class) >> 20 : class;
}

// headers returns the frame's start if its first size bytes can be read and written.
INLINE void *headers(struct __sk_buff *skb, u32 size)
{
	// In C, clang may compute on the context pointer, which the verifier forbids.
	void *data, *end;
	asm volatile("%0 = *(u32 *)(%1 + %2)" : "=r"(data) : "r"(skb), "i"(offsetof(struct __sk_buff, data)));
	asm volatile("%0 = *(u32 *)(%1 + %2)" : "=r"(end) : "r"(skb), "i"(offsetof(struct __sk_buff, data_end)));
	return data + size <= end ? data : 0;
}

// pulled is headers for drivers that leave the headers outside the linear data.
INLINE void *pulled(struct __sk_buff *skb, u32 size)
{
	void *data = headers(skb, size);
	if (data || bpf_skb_pull_data(skb, size))
		return data;
	return headers(skb, size);
}

// parse reads the frame that starts at an offset. It accepts only plain UDP and
// TCP: no options or extension headers, no fragment, and a TTL that survives the hop.
INLINE bool parse(struct __sk_buff *skb, u32 at, struct packet *p, bool v6)
{
	void *data = pulled(skb, at + L4_OFFSET(v6) + sizeof(struct udp));
	if (!data)
		return false;
	data += at;

	u32 size, *addrs;
	if (v6) {
		struct ip6 *ip = data + sizeof(struct eth);
		if ((*(u8 *)ip >> 4) != 6 || ip->ttl <= 1)
			return false;
		size = sizeof(*ip) + ntohs(ip->len);
		addrs = ip->addrs;
		p->proto = ip->proto;
		p->class = ip->flow & htonl(IPV6_FLOWINFO);
	} else {
		struct ip4 *ip = data + sizeof(struct eth);
		if (ip->version_ihl != 0x45 || ip->fragment & htons(IP_FRAGMENT) || ip->ttl <= 1)
			return false;
		size = ntohs(ip->len);
		addrs = ip->addrs;
		p->proto = ip->proto;
		p->class = ip->tos;
	}
	// Only a frame of the minimum size may be longer than its packet.
	u32 frame = at + sizeof(struct eth) + size;
	if (size > 0xffff || frame > skb->len || (frame < skb->len && skb->len > ETH_MIN_FRAME))
		return false;

	EACH(i, WORDS(v6)) {
		p->ends.src[i] = addrs[i];
		p->ends.dst[i] = addrs[WORDS(v6) + i];
	}
	struct udp *udp = data + L4_OFFSET(v6);
	p->ends.sport = udp->sport;
	p->ends.dport = udp->dport;
	p->size = size;
	p->summed = frame == skb->len && (p->proto == IPPROTO_TCP || udp->check);

	// A UDP batch may be a pod's own tunnel, whose segment size cannot be told from here.
	if (p->proto == IPPROTO_UDP)
		return !skb->gso_size && size >= L3_SIZE(v6) + sizeof(*udp) && ntohs(udp->len) == size - L3_SIZE(v6);
	if (p->proto != IPPROTO_TCP)
		return false;
	data = pulled(skb, at + L4_OFFSET(v6) + sizeof(struct tcp));
	if (!data)
		return false;

	struct tcp *tcp = data + at + L4_OFFSET(v6);
	u32 header = L3_SIZE(v6) + (tcp->offset >> 4) * 4;
	if (header < L3_SIZE(v6) + sizeof(*tcp) || header > size)
		return false;
	if (skb->gso_size && header + skb->gso_size < size)
		p->size = header + skb->gso_size;
	u8 flags = tcp->flags & (TCP_FIN | TCP_SYN | TCP_RST | TCP_ACK | TCP_URG);
	p->flags = flags & ~TCP_ACK;
	p->length = size - header;
	p->window = ntohs(tcp->window);
	p->seq = ntohl(tcp->seq);
	p->ack = ntohl(tcp->ack);
	return flags == TCP_ACK || flags == TCP_SYN || flags == (TCP_FIN | TCP_ACK) || p->flags == TCP_RST;
}

// fold reduces a ones' complement sum to 16 bits.
INLINE u16 fold(u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	EACH(i, 3) sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

// translate gives the packet other addresses and ports.
INLINE bool translate(struct __sk_buff *skb, const struct packet *p, const struct ends *to, bool v6)
{
	void *data = headers(skb, L4_OFFSET(v6) + sizeof(struct udp));
	if (!data)
		return false;

	u32 *addrs = data + L4_OFFSET(v6) - 2 * 4 * WORDS(v6);
	u64 sum = 0;
	EACH(i, WORDS(v6)) {
		sum += (u64)~p->ends.src[i] + to->src[i] + (u64)~p->ends.dst[i] + to->dst[i];
		addrs[i] = to->src[i];
		addrs[WORDS(v6) + i] = to->dst[i];
	}
	u16 change = fold(sum);
	struct udp *udp = data + L4_OFFSET(v6);
	udp->sport = to->sport;
	udp->dport = to->dport;

	// A NIC may have summed the whole packet. In IPv4 the header checksum
	// cancels the change of address in that sum; IPv6 has none.
	if (v6) {
		bpf_csum_update(skb, change);
	} else {
		struct ip4 *ip = data + sizeof(struct eth);
		ip->check = ~fold((u16)~ip->check + change);
	}

	bool tcp = p->proto == IPPROTO_TCP;
	u32 check = L4_OFFSET(v6) + (tcp ? offsetof(struct tcp, check) : offsetof(struct udp, check));
	u64 flags = tcp ? 0 : BPF_F_MARK_MANGLED_0; // UDP without a checksum stays so
	u32 old_ports = p->ends.sport | (u32)p->ends.dport << 16, new_ports = to->sport | (u32)to->dport << 16;
	if (bpf_l4_csum_replace(skb, check, 0, change, flags | BPF_F_PSEUDO_HDR))
		return false;
	return old_ports == new_ports || !bpf_l4_csum_replace(skb, check, old_ports, new_ports, flags | sizeof(u32));
}

// hop counts the TTL down and addresses the frame to the next hop.
INLINE bool hop(struct __sk_buff *skb, const struct macs *macs, bool v6)
{
	struct eth *eth = headers(skb, L4_OFFSET(v6));
	if (!eth)
		return false;
	eth->macs = *macs;
	if (v6) {
		((struct ip6 *)(eth + 1))->ttl--;
		bpf_csum_update(skb, ~(u32)htons(1));
	} else {
		struct ip4 *ip = (void *)(eth + 1);
		u32 check = ip->check + htons(0x0100);
		ip->check = check + (check >= 0xffff);
		ip->ttl--;
	}
	return true;
}
