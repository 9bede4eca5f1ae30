// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Asking conntrack about a flow, and keeping its entry as conntrack would.
//
// A TCP connection is "short" from its SYN-ACK until it outgrows one request and
// one answer. Conntrack sees nothing of it meanwhile, so its entry stays in
// SYN_RECV. That is the earliest state in which conntrack takes any packet from
// either end as established, so the normal path can take over at any moment.
#pragma once

#include "node.h"

// flow is what conntrack says about one direction of a connection.
struct flow {
	struct ends ends; // as the packet must leave
	enum side exit;   // where the opposite direction enters
	bool translated;
	bool steady; // its next packets with data need not ask again
};

// The closing packets that conntrack has missed, as noted in the connection mark.
enum { FIN_ORIGINAL = 1, FIN_REPLY = 2, BOTH_FINS = 3, RESET = 4, CLOSING = 7 };

#define SHORT_BYTES 65536

INLINE bool closed(u32 closing)
{
	return (closing & BOTH_FINS) == BOTH_FINS || closing & RESET;
}

// by_bytes reads a word in a union. An older verifier holds each read to the union's first member.
INLINE u32 by_bytes(const u32 *word)
{
	const volatile u8 *b = (const volatile u8 *)word;
	return b[0] | b[1] << 8 | b[2] << 16 | (u32)b[3] << 24;
}

// stays_short is false for the packet that conntrack has to see to call the connection established.
INLINE bool stays_short(struct nf_conn *ct, bool reply, const struct packet *p, u32 closing)
{
	// A translated source port must stay taken for all of TIME_WAIT.
	if (ct->status & IPS_SRC_NAT || ct->proto.tcp.last_index != TCP_SYNACK_SET)
		return false;
	if (reply)
		return ct->status & IPS_ASSURED;
	if (closing || p->flags)
		return true;
	u32 sent = p->seq - by_bytes(&ct->proto.tcp.seen[0].td_end);
	u32 received = p->ack - by_bytes(&ct->proto.tcp.seen[1].td_end);
	bool asks_again = received && !p->bare;
	return !asks_again && sent < SHORT_BYTES && received < SHORT_BYTES;
}

// note_closing records a FIN or an RST, and returns all that is recorded. The two directions may race.
INLINE u32 note_closing(struct nf_conn *ct, bool reply, const struct packet *p, u32 closing)
{
	u32 now = closing & ~RESET; // a connection that goes on was not reset after all
	if (p->flags == TCP_RST)
		now |= RESET;
	if (p->flags == TCP_FIN)
		now |= reply ? FIN_REPLY : FIN_ORIGINAL;
	if (now & ~closing)
		__sync_fetch_and_or(&ct->mark, now << closing_shift);
	if (closing & ~now)
		__sync_fetch_and_and(&ct->mark, ~(RESET << closing_shift));
	return now;
}

// tcp_lifetime returns the timeout, in jiffies, that the entry has after one
// more packet, or 0 if conntrack must see that packet.
INLINE u32 tcp_lifetime(struct nf_conn *ct, bool reply, const struct packet *p, u32 closing)
{
	struct net *net = ct->ct_net.net;
	// A strict conntrack would call later packets invalid, having missed the data.
	if (!net->ct.nf_ct_proto.tcp.tcp_be_liberal || !net->ct.nf_ct_proto.tcp.tcp_ignore_invalid_rst)
		return 0;
	u8 state = ct->proto.tcp.state;
	bool is_short = state == TCP_CONNTRACK_SYN_RECV && stays_short(ct, reply, p, closing);
	// Conntrack follows a close only if it sees all of it.
	if (p->flags == TCP_FIN && !is_short && !(closing & BOTH_FINS))
		return 0;
	// After a stray SYN or RST, conntrack needs the next packet to tell what it meant.
	bool established = state == TCP_CONNTRACK_ESTABLISHED && ct->proto.tcp.last_index == TCP_ACK_SET &&
			   ct->status & IPS_ASSURED;
	closing = note_closing(ct, reply, p, closing);
	if (!is_short && !established)
		return 0;

	// Else a full table would drop the entry.
	if (!(ct->status & IPS_ASSURED) && bpf_ct_change_status(ct, ct->status | IPS_ASSURED))
		return 0;
	u32 over = net->ct.nf_ct_proto.tcp.timeouts[TCP_CONNTRACK_CLOSE];
	u32 half = net->ct.nf_ct_proto.tcp.timeouts[TCP_CONNTRACK_CLOSE_WAIT];
	u32 open = net->ct.nf_ct_proto.tcp.timeouts[TCP_CONNTRACK_ESTABLISHED];
	asm volatile("" : "+r"(over), "+r"(half), "+r"(open)); // merged loads would hide the offsets from the verifier
	return closed(closing) ? over : closing ? half : open;
}

INLINE u32 udp_lifetime(struct nf_conn *ct)
{
	struct net *net = ct->ct_net.net;
	return ct->status & IPS_ASSURED ? net->ct.nf_ct_proto.udp.timeouts[UDP_CT_REPLIED] : 0;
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

// reopen ends the entry of a connection that is over, for a SYN that uses its
// ports again. Conntrack would, had it seen everything. Left alone, it would pass
// the new connection as established, and send it to the old one's backend.
INLINE void reopen(struct nf_conn *ct, u32 closing)
{
	bool doubted_reset = ct->proto.tcp.state == TCP_CONNTRACK_ESTABLISHED && ct->proto.tcp.last_index == TCP_RST_SET;
	if (closed(closing) || doubted_reset)
		bpf_ct_change_timeout(ct, 0);
}

// granted reads the entry of a flow that may be shortened, and keeps it alive.
INLINE bool granted(struct nf_conn *ct, bool reply, const struct packet *p, enum side entry, struct flow *f, bool v6)
{
	u32 mark = ct->mark;
	u32 grant = mark >> grant_shift & 0xf, closing = mark >> closing_shift & CLOSING;
	enum side original = grant & 3, replies = grant >> 2;
	if (mark != (grant << grant_shift | closing << closing_shift) || original == NONE || replies == NONE)
		return false;
	if (p->flags == TCP_SYN) {
		reopen(ct, closing);
		return false;
	}
	const u32 unusual = IPS_SEQ_ADJUST | IPS_DYING | IPS_FIXED_TIMEOUT | IPS_HELPER | IPS_OFFLOAD;
	if ((reply ? replies : original) != entry || ct->status & unusual)
		return false;

	bool tcp = p->proto == IPPROTO_TCP;
	u64 jiffies = tcp ? tcp_lifetime(ct, reply, p, closing) : udp_lifetime(ct);
	if (!jiffies)
		return false;
	u64 ms = jiffies * jiffy_us / 1000;
	if (bpf_ct_change_timeout(ct, ms < 0x7fffffff ? ms : 0x7fffffff))
		return false;

	f->exit = reply ? original : replies;
	f->steady = !tcp || (ct->proto.tcp.state == TCP_CONNTRACK_ESTABLISHED && !p->flags);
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
