// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Keeping a flow's conntrack entry as conntrack would, had it seen every packet.
//
// Conntrack sees the SYN and the SYN-ACK, and of a short connection nothing else,
// so that entry stays in SYN_RECV. That is the earliest state in which conntrack
// takes any packet from either end, so the normal path can take over at any moment.
#pragma once

#include "entry.h"
#include "tracker.h"

// flow is what conntrack says about one direction of a connection.
struct flow {
	struct ends ends; // as the packet must leave
	u32 tracker;      // its index
	u8 generation;    // of that tracker
	u8 scale;         // of the window that the receiver offers
	u8 exit;          // the side by which the opposite direction enters
	bool reply, translated;
	bool shows_close; // conntrack is to see the FINs and the last ACK
};

// visit is a packet on its way through the node.
struct visit {
	u64 now; // in jiffies
	u32 link;
	u8 side;
	bool wrapped;  // in the tunnel's headers
	bool followed; // by its tracker
	u16 to[3];     // the MAC that its frame is for, if it came by EGRESS
	struct packet packet;
	struct bpf_redir_neigh next; // has a family if the routing table was asked
};

INLINE struct tracker_key key_of_flow(const struct packet *p, const struct flow *f, bool v6)
{
	if (f->reply)
		return key_of(f->ends.dst, f->ends.src, f->ends.dport, f->ends.sport, v6);
	return key_of(p->ends.src, p->ends.dst, p->ends.sport, p->ends.dport, v6);
}

INLINE u8 closing_of(const struct tracker *t)
{
	return (t->senders[0].flags & SENT_FIN ? FIN_ORIGINAL : 0) | (t->senders[1].flags & SENT_FIN ? FIN_REPLY : 0) |
	       (flags_of_either(t) & SENT_RST ? RESET : 0);
}

// meet_syn handles a SYN on the ports of an earlier connection. If that one is
// over, its entry ends, as it would had conntrack seen the close. Left alone, the
// entry would pass the new connection as established, and send it to the old backend.
INLINE void meet_syn(struct nf_conn *ct, struct mark mark, struct tracker *t)
{
	if (mark.foreign || (!mark.carried && !mark.closing))
		return;
	if (is_closed(mark.closing) || (t && (is_over(t) || flags_of_either(t) & DOUBTED_RST))) {
		bpf_ct_change_timeout(ct, 0);
		if (t)
			release_tracker(t);
		return;
	}
	// If the server accepts, conntrack keeps the entry. The new connection has other numbers, and is not half closed.
	if (mark.closing)
		__sync_fetch_and_and(&ct->mark, ~(CLOSING << closing_shift));
	if (t) {
		EACH(i, 2) t->senders[i].flags = (t->senders[i].flags & UNKNOWN) | MISFIT;
		t->written = 0;
	}
}

// outside_window judges an RST by conntrack's own numbers, as conntrack does where it is strict.
INLINE bool outside_window(struct nf_conn *ct, bool reply, const struct packet *p)
{
	bool checked = ct->proto.tcp.state == TCP_CONNTRACK_ESTABLISHED && ct->status & IPS_ASSURED &&
		       ct->proto.tcp.last_index != TCP_SYN_SET &&
		       !(SEEN_BYTE(ct, reply, flags) & IP_CT_TCP_FLAG_BE_LIBERAL) &&
		       SEEN_BYTE(ct, !reply, flags) & IP_CT_TCP_FLAG_MAXACK_SET;
	u32 first = SEEN_WORD(ct, !reply, td_maxack), last = first + SEEN_WORD(ct, !reply, td_maxwin);
	return checked && (after(first, p->seq) || after(p->seq, last));
}

INLINE bool is_half_open(struct nf_conn *ct)
{
	return ct->proto.tcp.state == TCP_CONNTRACK_SYN_RECV && !(ct->status & IPS_ASSURED);
}

// can_take_over says whether a packet may be the first of its connection that conntrack misses.
INLINE bool can_take_over(struct nf_conn *ct, bool reply, const struct packet *p)
{
	if (is_half_open(ct))
		return !reply && p->flags != TCP_RST && p->ack == SEEN_WORD(ct, true, td_end);
	u8 state = ct->proto.tcp.state;
	if (!(ct->status & IPS_ASSURED) || (state != TCP_CONNTRACK_SYN_RECV && state != TCP_CONNTRACK_ESTABLISHED))
		return false;
	return p->flags != TCP_RST || outside_window(ct, reply, p);
}

// start_tracker gives a tracker to a connection. Conntrack's numbers are known to be current only in the handshake.
INLINE void start_tracker(struct tracker *t, u32 tag, struct nf_conn *ct, u8 closing)
{
	t->tag = tag;
	t->generation++;
	t->written = 0;
	t->senders[0].flags = UNKNOWN | (closing & FIN_ORIGINAL ? SENT_FIN : 0) | (closing & RESET ? SENT_RST : 0);
	t->senders[1].flags = UNKNOWN | (closing & FIN_REPLY ? SENT_FIN : 0);
	if (is_half_open(ct)) {
		start_at(&t->senders[0], by_bytes(&ct->proto.tcp.seen[0].td_end));
		start_at(&t->senders[1], by_bytes(&ct->proto.tcp.seen[1].td_end));
	}
}

// window_scale is that of the windows which an end offers. Conntrack knows none for a connection that it joined half way.
INLINE u8 window_scale(struct nf_conn *ct, bool reply)
{
	u8 flags = SEEN_BYTE(ct, reply, flags) & (IP_CT_TCP_FLAG_BE_LIBERAL | IP_CT_TCP_FLAG_WINDOW_SCALE);
	return flags == IP_CT_TCP_FLAG_BE_LIBERAL ? TCP_MAX_SCALE : SEEN_BYTE(ct, reply, td_scale);
}

// refuses_syn recognises the RST with which a server answers a SYN that conntrack let through on an old entry.
INLINE bool refuses_syn(struct nf_conn *ct, bool reply, const struct packet *p)
{
	return p->flags == TCP_RST && reply && ct->proto.tcp.last_index == TCP_SYN_SET &&
	       p->ack == by_bytes(&ct->proto.tcp.last_end);
}

// shows_close says that a packet is a part of the close which conntrack is to see.
INLINE bool shows_close(const struct flow *f, struct tracker *t, const struct packet *p)
{
	u8 flags = sender_of(t, f->reply)->flags;
	bool closes = both_sent_fin(t) || (p->flags == TCP_FIN && flags & SENT_FIN);
	return f->shows_close && closes && !(flags_of_either(t) & SENT_RST) && p->flags != TCP_RST;
}

// outgrows_short picks the packet from which conntrack learns that a connection is established: more data from the
// client. Conntrack gives a packet that it cannot place a short timeout, and the ACK of this one restores the right one.
INLINE bool outgrows_short(struct nf_conn *ct, const struct flow *f, const struct tracker *t, const struct packet *p)
{
	return ct->proto.tcp.state == TCP_CONNTRACK_SYN_RECV && !f->reply && p->length && !flags_of_either(t) &&
	       p->seq != by_bytes(&ct->proto.tcp.seen[0].td_end);
}

// keep_tcp has the tracker follow a packet of a granted connection, unless it has already. If the
// packet has a route and conntrack need not see it, keep_tcp sets the entry's timeout and returns true.
INLINE bool keep_tcp(struct nf_conn *ct, struct flow *f, struct visit *v, bool routed, bool v6)
{
	const struct packet *p = &v->packet;
	struct mark mark = mark_of(ct);
	struct net *net = ct->ct_net.net;
	// A strict conntrack would call later packets invalid, having missed the data.
	if (!net->ct.nf_ct_proto.tcp.tcp_be_liberal || !net->ct.nf_ct_proto.tcp.tcp_ignore_invalid_rst)
		return false;
	if (!mark.carried && (!routed || !can_take_over(ct, f->reply, p)))
		return false;
	u8 state = ct->proto.tcp.state;
	// Masquerade can take a port back early only from an entry in TIME_WAIT.
	f->shows_close = state != TCP_CONNTRACK_SYN_RECV || ct->status & IPS_SRC_NAT;
	// A wrapped packet that is handed back comes again from the tunnel device, and a FIN must count only once.
	if (v->wrapped && p->flags == TCP_FIN && (f->shows_close || !routed))
		return false;

	struct tracker_key key = key_of_flow(p, f, v6);
	u16 minute = v->now * jiffy_us >> 26;
	struct tracker *t = find_tracker(key, &f->tracker);
	if (!t || !mark.carried) {
		t = t ?: spare_tracker(key, minute, &f->tracker);
		if (!t)
			return false;
		start_tracker(t, key.tag, ct, mark.closing);
		v->followed = false;
	}
	t->used = minute;
	f->generation = t->generation;
	f->scale = window_scale(ct, !f->reply);
	if (!v->followed)
		follow(t, f->reply, f->scale, p);
	if (refuses_syn(ct, f->reply, p))
		t->senders[1].flags |= SENT_RST;

	// The mark outlasts the tracker.
	u8 closing = closing_of(t);
	if (!mark.carried || closing & ~mark.closing)
		__sync_fetch_and_or(&ct->mark, carried_bit | closing << closing_shift);

	bool past_handshake = state >= TCP_CONNTRACK_SYN_RECV && state < TCP_CONNTRACK_CLOSE;
	if (!routed || !past_handshake || shows_close(f, t, p) || outgrows_short(ct, f, t, p)) {
		t->written = 0;
		return false;
	}
	if (p->flags == TCP_RST && !(closing & RESET))
		return true; // its receiver judges it, and the entry stays as it is
	// Else a full table would drop the entry.
	if (!(ct->status & IPS_ASSURED) && bpf_ct_change_status(ct, ct->status | IPS_ASSURED))
		return false;
	u8 phase = phase_of(t);
	t->written = phase;
	u32 of_state = tcp_timeout(ct, phase & 15), limit = tcp_timeout(ct, phase >> 4);
	return set_timeout(ct, of_state < limit ? of_state : limit);
}

// is_up_to_date says that a packet which a tracker has followed needs no change of the conntrack entry.
// While an ACK is awaited, the change can wait for the packet that must come.
INLINE bool is_up_to_date(const struct flow *f, struct tracker *t, const struct packet *p)
{
	return t->written && !shows_close(f, t, p) && (awaits_ack(t) || t->written == phase_of(t));
}

INLINE bool keep_udp(struct nf_conn *ct)
{
	struct net *net = ct->ct_net.net;
	return ct->status & IPS_ASSURED && set_timeout(ct, net->ct.nf_ct_proto.udp.timeouts[UDP_CT_REPLIED]);
}

// is_stray_reset picks out an RST that a strict conntrack would not translate, of a connection that was never
// carried. The fast path needs a liberal conntrack, which would end the entry, and with it the translation.
INLINE bool is_stray_reset(struct nf_conn *ct, const struct flow *f, const struct packet *p, bool v6)
{
	u32 index;
	return p->flags == TCP_RST && is_translated(ct) && !is_unusual(ct) && !mark_of(ct).carried &&
	       outside_window(ct, f->reply, p) && !find_tracker(key_of_flow(p, f, v6), &index);
}
