// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Reading and writing a conntrack entry.
#pragma once

#include "egress.h"

// The closing packets that conntrack may have missed, as noted in the connection mark.
enum { FIN_ORIGINAL = 1, FIN_REPLY = 2, BOTH_FINS = 3, RESET = 4, CLOSING = 7 };

// mark is a connection mark, taken apart. See internal/owned/fastpath.go.
struct mark {
	u8 original, replies; // the side by which each direction enters
	u8 closing;
	bool carried; // conntrack has missed a packet of this TCP connection
	bool egress;  // the connection leaves the cluster with an egress address
	bool foreign; // another program has set a bit
};

INLINE struct mark mark_of(struct nf_conn *ct)
{
	u32 mark = ct->mark;
	u32 of_egress = egress_bits();
	u32 own = 0xf << grant_shift | CLOSING << closing_shift | carried_bit | of_egress;
	return (struct mark){
		.original = mark >> grant_shift & 3,
		.replies = mark >> grant_shift >> 2 & 3,
		.closing = mark >> closing_shift & CLOSING,
		.carried = mark & carried_bit,
		.egress = mark & of_egress,
		.foreign = mark & ~own,
	};
}

// side_of returns the side by which one direction enters.
INLINE enum side side_of(struct mark mark, bool reply)
{
	enum side side = reply ? mark.replies : mark.original;
	return mark.egress && side == TUNNEL ? EGRESS : side;
}

INLINE bool is_closed(u8 closing)
{
	return (closing & BOTH_FINS) == BOTH_FINS || closing & RESET;
}

INLINE bool is_unusual(struct nf_conn *ct)
{
	return ct->status & (IPS_SEQ_ADJUST | IPS_DYING | IPS_FIXED_TIMEOUT | IPS_HELPER | IPS_OFFLOAD);
}

INLINE bool is_translated(struct nf_conn *ct)
{
	return ct->status & (IPS_SRC_NAT | IPS_DST_NAT);
}

// by_bytes reads a word in a union. An older verifier holds each read to the union's first member.
INLINE u32 by_bytes(const u32 *word)
{
	const volatile u8 *b = (const volatile u8 *)word;
	return b[0] | b[1] << 8 | b[2] << 16 | (u32)b[3] << 24;
}

// The verifier needs a constant offset in each load. These read both directions, and then choose.
#define ONCE(field) (*(volatile typeof(field) *)&(field))
#define SEEN_BYTE(ct, reply, field) \
	choose(reply, ONCE((ct)->proto.tcp.seen[0].field), ONCE((ct)->proto.tcp.seen[1].field))
#define SEEN_WORD(ct, reply, field) \
	choose(reply, by_bytes(&(ct)->proto.tcp.seen[0].field), by_bytes(&(ct)->proto.tcp.seen[1].field))

INLINE u32 choose(bool reply, u32 of_original, u32 of_reply)
{
	return reply ? of_reply : of_original;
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

// read_ends gives the ends with which a packet must leave the node.
INLINE void read_ends(struct ends *e, struct nf_conn *ct, bool reply, bool v6)
{
	if (reply) {
		reverse(e, &ct->tuplehash[0].tuple, v6);
		asm volatile("" ::: "memory"); // merged branches would hide the offsets from the verifier
	} else {
		reverse(e, &ct->tuplehash[1].tuple, v6);
	}
}

// find_entry returns a packet's entry, which the caller must release.
INLINE struct nf_conn *find_entry(struct __sk_buff *skb, const struct packet *p, bool *reply, bool v6)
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
	*reply = opts.dir;
	return ct;
}

// tcp_timeout returns one of the node's timeouts, in jiffies.
INLINE u32 tcp_timeout(struct nf_conn *ct, u8 which)
{
	struct net *net = ct->ct_net.net;
	u32 jiffies = 0;
#define CASE(name)                                                       \
	case name:                                                       \
		jiffies = ONCE(net->ct.nf_ct_proto.tcp.timeouts[name]); \
		asm volatile("# " #name : "+r"(jiffies));                \
		break
	switch (which) { // each case differs by its comment, or clang would merge the loads
		CASE(TCP_CONNTRACK_ESTABLISHED);
		CASE(TCP_CONNTRACK_FIN_WAIT);
		CASE(TCP_CONNTRACK_CLOSE_WAIT);
		CASE(TCP_CONNTRACK_LAST_ACK);
		CASE(TCP_CONNTRACK_TIME_WAIT);
		CASE(TCP_CONNTRACK_CLOSE);
		CASE(TCP_CONNTRACK_RETRANS);
		CASE(TCP_CONNTRACK_UNACK);
	}
#undef CASE
	return jiffies;
}

INLINE bool set_timeout(struct nf_conn *ct, u64 jiffies)
{
	u64 ms = jiffies * jiffy_us / 1000;
	return !bpf_ct_change_timeout(ct, ms < 0x7fffffff ? ms : 0x7fffffff);
}
