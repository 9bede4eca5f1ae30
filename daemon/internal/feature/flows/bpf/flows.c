// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Counting what passes netfilter to and from pods, and copying the DNS answers
// that pods get. These programs change no packet, and hold none back.

#include "netfilter.h"
#include "tally.h"

char _license[] SEC("license") = "Dual BSD/GPL";

// Set before loading.
const volatile char pod_link_prefix[3] = {};

#define DNS_PORT 53

// An attempt is a connection that has had no answer. It is noted so that its repeated packets do not count as more.
struct attempt {
	u32 tag;   // a hash of its ends, or 0; the lowest bit is the half of the tally that counted it
	u32 stamp; // the sequence number of a SYN, or else the second of the last packet
};

#define ATTEMPT_BUCKETS 8192
#define ATTEMPT_WAYS 4
#define ATTEMPT_SECONDS 30

struct bucket {
	struct attempt ways[ATTEMPT_WAYS];
};

struct {
	int (*type)[BPF_MAP_TYPE_ARRAY];
	int (*max_entries)[ATTEMPT_BUCKETS];
	u32 *key;
	struct bucket *value;
} podway_attempts SEC(".maps");

// lookup comes before a DNS answer in podway_lookups. The answer starts with its UDP or TCP header.
struct lookup {
	u64 time;
	u32 link;
	u16 size, protocol;
};

struct {
	int (*type)[BPF_MAP_TYPE_RINGBUF];
	int (*max_entries)[1 << 20];
} podway_lookups SEC(".maps");

// sighting is a packet of a pod's connection.
struct sighting {
	union tally_key key;
	struct bpf_dynptr data;
	u32 size, transport; // the packet's size, and the offset of its transport header
	u32 status;          // of its conntrack entry
	u16 client_port;
	bool v6, half;
};

INLINE u32 pod_link(const struct net_device *dev)
{
	if (!dev)
		return 0;
	bool is_pod = dev->name[0] == pod_link_prefix[0] && dev->name[1] == pod_link_prefix[1] &&
		      dev->name[2] == pod_link_prefix[2];
	return is_pod ? dev->ifindex : 0;
}

INLINE struct bucket *bucket_of(const struct sighting *p, u32 *tag)
{
	// A Service may choose another backend for a repeated packet, so only what the client dialled counts.
	u64 hash = (u64)p->key.protocol << 32 | (u32)p->client_port << 16 | p->key.dialled_port;
	EACH(i, 4) hash = mix(hash, p->key.words[i]);
	*tag = (hash >> 32 | 2) & ~1;
	u32 index = hash % ATTEMPT_BUCKETS;
	return bpf_map_lookup_elem(&podway_attempts, &index);
}

// note_attempt returns false for a packet that repeats an attempt.
INLINE bool note_attempt(const struct sighting *p, u32 stamp, u32 tolerance)
{
	u32 tag;
	struct bucket *b = bucket_of(p, &tag);
	if (!b)
		return true;
	struct attempt *place = &b->ways[tag >> 8 & (ATTEMPT_WAYS - 1)];
	EACH(i, ATTEMPT_WAYS) {
		struct attempt *a = &b->ways[i];
		if ((a->tag & ~1) == tag && stamp - a->stamp <= tolerance) {
			a->stamp = stamp;
			return false;
		}
		if ((a->tag & ~1) == tag) {
			place = a;
			break;
		}
		if (!a->tag)
			place = a;
	}
	*place = (struct attempt){tag | p->half, stamp};
	return true;
}

// end_attempt returns whether the connection was noted as an attempt.
INLINE bool end_attempt(const struct sighting *p, struct slot *s)
{
	u32 tag;
	struct bucket *b = bucket_of(p, &tag);
	if (!b)
		return false;
	EACH(i, ATTEMPT_WAYS) {
		u32 noted = b->ways[i].tag;
		if ((noted & ~1) != tag)
			continue;
		b->ways[i].tag = 0;
		if ((noted & 1) != p->half)
			__sync_fetch_and_add(&s->late, 1);
		return true;
	}
	return false;
}

INLINE void count_request(struct sighting *p, struct slot *s, struct nf_conn___flows *ct)
{
	__sync_fetch_and_add(p->status & IPS_SEEN_REPLY ? &s->sent : &s->opening, p->size);
	bool is_first = !(p->status & IPS_CONFIRMED); // also each repeat of a first packet that was dropped
	if (p->key.protocol != IPPROTO_TCP) {
		if (is_first && note_attempt(p, bpf_ktime_get_ns() >> 30, ATTEMPT_SECONDS))
			__sync_fetch_and_add(&s->attempts, 1);
		return;
	}
	struct tcp tcp = {};
	bpf_dynptr_read(&tcp, sizeof(tcp), &p->data, p->transport, 0);
	// Conntrack also recognises a SYN behind IPv6 extension headers.
	bool is_syn = (tcp.flags & (TCP_SYN | TCP_ACK)) == TCP_SYN ||
		      (is_first && ct->proto.tcp.state == TCP_CONNTRACK_SYN_SENT);
	if (!is_syn)
		return;
	bool answer_was_lost = p->status & IPS_SEEN_REPLY && ntohl(tcp.seq) + 1 == ct->proto.tcp.seen[0].td_end;
	if (!answer_was_lost && note_attempt(p, tcp.seq, 0))
		__sync_fetch_and_add(&s->attempts, 1);
}

INLINE void count_refusal(const struct sighting *p, struct slot *s)
{
	bool was_noted = end_attempt(p, s);
	// A rule may reject the first packet before these programs see it.
	bool was_unseen = !was_noted && !(p->status & IPS_CONFIRMED);
	if (was_unseen)
		__sync_fetch_and_add(&s->attempts, 1);
	if (was_noted || was_unseen || p->key.protocol == IPPROTO_TCP)
		__sync_fetch_and_add(&s->refusals, 1);
}

INLINE void count_reply(struct sighting *p, struct slot *s)
{
	struct tcp tcp = {};
	if (p->key.protocol == IPPROTO_TCP)
		bpf_dynptr_read(&tcp, sizeof(tcp), &p->data, p->transport, 0);
	// Conntrack ends an entry at once if the first reply is an RST.
	if (tcp.flags & TCP_RST && p->status & IPS_DYING) {
		count_refusal(p, s);
		return;
	}
	__sync_fetch_and_add(&s->received, p->size);
	if (tcp.flags & TCP_SYN) {
		end_attempt(p, s);
		__sync_fetch_and_add(&s->answers, 1);
	} else if (p->key.protocol != IPPROTO_TCP && end_attempt(p, s)) {
		__sync_fetch_and_add(&s->answers, 1);
	}
}

INLINE u8 protocol_of_packet(struct sighting *p)
{
	u8 protocol = 0;
	bpf_dynptr_read(&protocol, 1, &p->data, p->v6 ? offsetof(struct ip6, proto) : offsetof(struct ip4, proto), 0);
	return protocol;
}

// is_refusal tells "unreachable", and the RST of a reject rule, from other errors such as "packet too big".
INLINE bool is_refusal(struct sighting *p)
{
	struct {
		u8 type, code;
	} icmp = {};
	bpf_dynptr_read(&icmp, sizeof(icmp), &p->data, p->transport, 0);
	if (protocol_of_packet(p) == IPPROTO_TCP)
		return true;
	return p->v6 ? icmp.type == ICMP6_UNREACHABLE : icmp.type == ICMP_UNREACHABLE && icmp.code != ICMP_TOO_BIG;
}

INLINE void copy_into(struct sighting *p, u32 link, u8 protocol, u32 size, const u32 room)
{
	struct lookup *l = bpf_ringbuf_reserve(&podway_lookups, sizeof(*l) + room, 0);
	if (!l)
		return;
	asm volatile("" : "+r"(size)); // the verifier has to see the bound on the register that is used
	if (size > room)
		size = room;
	*l = (struct lookup){bpf_ktime_get_ns(), link, size, protocol};
	if (bpf_dynptr_read(l + 1, size, &p->data, p->transport, 0))
		l->size = 0;
	bpf_ringbuf_submit(l, BPF_RB_NO_WAKEUP);
}

INLINE void copy_answer(struct sighting *p, u32 link, u8 protocol)
{
	u32 size = p->size - p->transport;
	if (size <= 256)
		copy_into(p, link, protocol, size, 256);
	else
		copy_into(p, link, protocol, size, 4096);
}

// copy_untracked_answer serves a DNS cache on the node, which answers without conntrack.
INLINE void copy_untracked_answer(struct sighting *p, u32 link)
{
	u16 source_port = 0;
	bpf_dynptr_read(&source_port, sizeof(source_port), &p->data, p->transport, 0);
	if (source_port == htons(DNS_PORT))
		copy_answer(p, link, protocol_of_packet(p));
}

INLINE void read_key(struct sighting *p, struct nf_conn___flows *ct)
{
	u32 client[4], dialled[4], server[4];
	EACH(i, 4) {
		client[i] = ct->tuplehash[0].tuple.src.u3.all[i];
		dialled[i] = ct->tuplehash[0].tuple.dst.u3.all[i];
		server[i] = ct->tuplehash[1].tuple.src.u3.all[i];
	}
	set_address(p->key.client, client, p->v6);
	set_address(p->key.dialled, dialled, p->v6);
	set_address(p->key.server, server, p->v6);
	u8 protocol = p->key.protocol = ct->tuplehash[0].tuple.dst.protonum;
	p->client_port = ct->tuplehash[0].tuple.src.u.all;
	if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP) {
		p->key.dialled_port = ct->tuplehash[0].tuple.dst.u.all;
		p->key.server_port = ct->tuplehash[1].tuple.src.u.all;
	}
}

// podway_flows runs at the hooks input and forward, before any policy, and at postrouting for the node's own packets.
SEC("netfilter") int podway_flows(struct bpf_nf_ctx *ctx)
{
	const struct nf_hook_state *state = ctx->state;
	struct sk_buff *skb = ctx->skb;
	bool from_node = state->hook == NF_INET_POST_ROUTING;
	if (from_node && skb->skb_iif)
		return NF_ACCEPT;
	u32 from = from_node ? 0 : pod_link(state->in), to = pod_link(state->out);
	if (!from && !to)
		return NF_ACCEPT;

	struct sighting p = {.size = skb->len, .v6 = state->pf == NFPROTO_IPV6};
	p.transport = (u16)(skb->transport_header - skb->network_header);
	if (bpf_dynptr_from_skb((struct __sk_buff *)skb, 0, &p.data))
		return NF_ACCEPT;
	u64 entry = skb->_nfct & ~7ul, info = skb->_nfct & 7;
	if (!entry) {
		if (from_node && info == IP_CT_UNTRACKED)
			copy_untracked_answer(&p, to);
		return NF_ACCEPT;
	}
	struct nf_conn___flows *ct = bpf_rdonly_cast((void *)entry, KERNEL_TYPE_ID(struct nf_conn___flows));
	p.status = ct->status;
	if (info == IP_CT_RELATED_REPLY && (p.status & IPS_SEEN_REPLY || !is_refusal(&p)))
		return NF_ACCEPT;

	bool is_reply = info >= IP_CT_IS_REPLY;
	read_key(&p, ct);
	p.key.client_link = is_reply ? to : from;
	p.key.server_link = is_reply ? from : to;
	u32 index = find_slot(&p.key);
	p.half = index >= HALF_SLOTS;
	struct slot *s = slot_at(index);
	if (!s)
		return NF_ACCEPT;
	if (!is_reply)
		count_request(&p, s, ct);
	else if (info == IP_CT_RELATED_REPLY)
		count_refusal(&p, s);
	else
		count_reply(&p, s);
	if (info == IP_CT_IS_REPLY && to && p.key.dialled_port == htons(DNS_PORT))
		copy_answer(&p, to, p.key.protocol);
	return NF_ACCEPT;
}
