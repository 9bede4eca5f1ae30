// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Following a TCP connection's sequence numbers. Conntrack cannot, since it
// misses the packets, and a program may not write them into its entry. They tell
// a real RST or FIN from a stray one, and whether data waits for an ACK.
//
// A tracker decides only how long the conntrack entry lives, never whether a
// packet passes. So one that is lost or wrong is learnt again from the next packets.
#pragma once

#include "packet.h"

// The flags of a sender.
enum {
	SENT_FIN = 1,
	SENT_RST = 2,
	UNKNOWN = 4,      // none of its numbers has been seen
	MISFIT = 8,       // its last packet did not fit the numbers
	DOUBTED_RST = 16, // it sent an RST that could not be checked
	ACKED_FIN = 32,   // it sent an ACK after the latest FIN that counted
};

// sender is one direction of a connection.
struct sender {
	u32 end;    // the sequence number after its last byte
	u32 acked;  // how far the other end has acknowledged
	u16 window; // what the other end offers, unscaled, or 0 if that is not known
	u8 flags;
	u8 repeats; // its packets in a row that say nothing new
};

struct tracker {
	u32 tag;                  // a hash of the connection's ends, or 0 while it is free
	struct sender senders[2]; // the client, and the server
	u8 written;               // the phase whose timeout the conntrack entry has, or 0 if that is not known
	u8 generation;            // changes whenever it passes to another connection
	u16 used;                 // the minute of its last use
};

// A connection's tracker is one of the few in its bucket.
#define BUCKET_BITS 15
#define BUCKET_SIZE 4

// A new daemon takes this map over from the programs that it replaces. Give it another name if the layout changes.
struct {
	int (*type)[BPF_MAP_TYPE_ARRAY];
	int (*map_flags)[BPF_F_MMAPABLE]; // which aligns the trackers with the cache lines
	int (*max_entries)[BUCKET_SIZE << BUCKET_BITS];
	u32 *key;
	struct tracker *value;
} podway_tcp_1 SEC(".maps");

#define MAX_REPEATS 4    // a first probe, and conntrack's default nf_conntrack_tcp_max_retrans
#define OLDEST (1 << 26) // how far a delayed packet can lag behind

INLINE bool after(u32 a, u32 b)
{
	return (s32)(a - b) > 0;
}

INLINE struct tracker *tracker_at(u32 index)
{
	return bpf_map_lookup_elem(&podway_tcp_1, &index);
}

INLINE struct sender *sender_of(struct tracker *t, bool reply)
{
	return reply ? &t->senders[1] : &t->senders[0];
}

INLINE u8 flags_of_either(const struct tracker *t)
{
	return t->senders[0].flags | t->senders[1].flags;
}

INLINE bool both_sent_fin(const struct tracker *t)
{
	return t->senders[0].flags & t->senders[1].flags & SENT_FIN;
}

INLINE bool is_over(const struct tracker *t)
{
	return both_sent_fin(t) || flags_of_either(t) & SENT_RST;
}

// awaits_ack says that another packet must follow: the ACK, or a retransmission.
INLINE bool awaits_ack(const struct tracker *t)
{
	bool unacked = t->senders[0].acked != t->senders[0].end || t->senders[1].acked != t->senders[1].end;
	return unacked && !(flags_of_either(t) & MISFIT);
}

// tracker_key is a connection's bucket and tag.
struct tracker_key {
	u32 first, tag;
};

// key_of takes the ends that the client uses. A client takes its ports
// nearly in order, so their trackers are neighbours, which spares the CPU's caches.
INLINE struct tracker_key key_of(const u32 *client, const u32 *server, u16 client_port, u16 server_port, bool v6)
{
	const u64 golden = 0x9e3779b97f4a7c15;
	u64 hash = server_port;
	EACH(i, WORDS(v6)) {
		hash = (hash * golden ^ ((u64)client[i] << 32 | server[i])) * golden;
		hash ^= hash >> 32;
	}
	hash *= golden;
	u32 port = ntohs(client_port), bucket = (hash >> (64 - BUCKET_BITS)) + port / BUCKET_SIZE;
	return (struct tracker_key){bucket % (1 << BUCKET_BITS) * BUCKET_SIZE, ((u32)(hash >> 16) + 2 * port) | 1};
}

// find_tracker returns a connection's tracker, and sets its index.
INLINE struct tracker *find_tracker(struct tracker_key key, u32 *index)
{
	EACH(i, BUCKET_SIZE) {
		struct tracker *t = tracker_at(key.first + i);
		if (t && t->tag == key.tag) {
			*index = key.first + i;
			return t;
		}
	}
	return 0;
}

// spare_tracker returns one that is free or whose connection is over, or else the one that was idle for longest.
INLINE struct tracker *spare_tracker(struct tracker_key key, u16 minute, u32 *index)
{
	u16 longest = 0;
	*index = key.first;
	EACH(i, BUCKET_SIZE) {
		struct tracker *t = tracker_at(key.first + i);
		if (!t)
			return 0;
		if (!t->tag || is_over(t)) {
			*index = key.first + i;
			return t;
		}
		u16 idle = minute - t->used;
		if (idle > longest) {
			longest = idle;
			*index = key.first + i;
		}
	}
	return tracker_at(*index);
}

INLINE void release_tracker(struct tracker *t)
{
	t->tag = 0;
	t->generation++;
}

// start_at sets a sender's numbers, with nothing on its way.
INLINE void start_at(struct sender *s, u32 seq)
{
	*s = (struct sender){.end = seq, .acked = seq, .flags = s->flags & (SENT_FIN | SENT_RST | ACKED_FIN)};
}

// fits says that a packet is within the receiver's window, or is a delayed one, and acknowledges what was sent.
INLINE bool fits(const struct sender *own, const struct sender *other, u8 scale, const struct packet *p)
{
	// Scaling rounds a window down. That of the handshake is not scaled.
	u32 edge = own->acked + (own->window ? (own->window + 1) << (scale & 15) : 0xffff);
	return !after(p->seq, edge) && after(p->seq, own->acked - OLDEST) && other->end - p->ack < OLDEST;
}

// follow_reset believes an RST that the receiver will obey. To any other in its
// window, the receiver answers with an ACK, and a sender that meant it sends the right one.
INLINE void follow_reset(struct sender *own, const struct sender *other, const struct packet *p)
{
	bool repeats_fin = own->flags & SENT_FIN && p->seq + 1 == own->end;
	bool exact = p->seq == own->end || p->seq == own->acked || repeats_fin;
	if (exact && !(own->flags & UNKNOWN))
		own->flags |= SENT_RST;
	else if ((own->flags | other->flags) & (UNKNOWN | MISFIT))
		own->flags |= DOUBTED_RST;
}

// follow_close counts FINs as conntrack does, for which a repeated FIN is as good as the other end's.
INLINE void follow_close(struct sender *own, struct sender *other, bool fin)
{
	if (!fin && (own->flags | other->flags) & SENT_FIN)
		own->flags |= ACKED_FIN;
	if (!fin || own->flags & other->flags & SENT_FIN)
		return;
	other->flags = (other->flags & ~ACKED_FIN) | (own->flags & SENT_FIN);
	own->flags = (own->flags & ~ACKED_FIN) | SENT_FIN;
}

// advance takes note of a packet that fits.
INLINE void advance(struct sender *own, struct sender *other, const struct packet *p)
{
	u32 end = p->seq + p->length + (p->flags == TCP_FIN);
	bool is_new = after(end, own->end) || after(p->ack, other->acked) || p->window != other->window;
	follow_close(own, other, p->flags == TCP_FIN && !after(own->end, end));
	if (after(end, own->end))
		own->end = end;
	if (!after(other->acked, p->ack)) {
		other->acked = p->ack;
		other->window = p->window;
	}
	if (is_new)
		own->repeats = 0;
	else if (own->repeats < MAX_REPEATS)
		own->repeats++;
	if ((own->flags | other->flags) & (MISFIT | DOUBTED_RST)) {
		own->flags &= ~(MISFIT | DOUBTED_RST);
		other->flags &= ~(MISFIT | DOUBTED_RST);
	}
}

// follow takes note of any packet but a SYN. scale is that of the window which its receiver offers.
INLINE void follow(struct tracker *t, bool reply, u8 scale, const struct packet *p)
{
	struct sender *own = sender_of(t, reply), *other = sender_of(t, !reply);
	other->repeats = 0;
	if (p->flags == TCP_RST) {
		follow_reset(own, other, p);
		return;
	}
	if (own->flags & UNKNOWN) {
		start_at(own, p->seq);
		start_at(other, p->ack);
	}
	if (fits(own, other, scale, p)) {
		advance(own, other, p);
		// If the last two ACKs cross on two CPUs, this barrier lets one of them see that nothing is left.
		if (!p->length && own->acked != own->end)
			asm volatile("" : : "r"(__sync_fetch_and_or(&t->tag, 0)) : "memory");
		return;
	}
	// A stray packet is answered by one that fits. If neither end's packets fit, the numbers are out of date.
	if (other->flags & MISFIT) {
		start_at(own, p->seq + p->length + (p->flags == TCP_FIN));
		start_at(other, p->ack);
	} else {
		own->flags |= MISFIT;
	}
	t->written = 0;
}

// A phase is two of conntrack's timeouts, of which the shorter counts.
#define PHASE(state, limit) ((state) | (limit) << 4)

// phase_of returns the phase in which conntrack would be, had it seen every packet.
INLINE u8 phase_of(const struct tracker *t)
{
	u8 flags = flags_of_either(t), state = TCP_CONNTRACK_ESTABLISHED;
	if (flags & SENT_RST)
		state = TCP_CONNTRACK_CLOSE;
	else if (both_sent_fin(t))
		state = flags & ACKED_FIN ? TCP_CONNTRACK_TIME_WAIT : TCP_CONNTRACK_LAST_ACK;
	else if (flags & SENT_FIN)
		state = flags & ACKED_FIN ? TCP_CONNTRACK_CLOSE_WAIT : TCP_CONNTRACK_FIN_WAIT;

	if (t->senders[0].repeats == MAX_REPEATS || t->senders[1].repeats == MAX_REPEATS)
		return PHASE(state, TCP_CONNTRACK_RETRANS);
	return PHASE(state, awaits_ack(t) ? TCP_CONNTRACK_UNACK : state);
}
