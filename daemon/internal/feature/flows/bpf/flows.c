// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// Counting what passes netfilter to and from pods, and copying the DNS answers
// that pods get. These programs change no packet, and hold none back.

#include "lookups.h"

char _license[] SEC("license") = "Dual BSD/GPL";

// Set before loading.
const volatile char pod_link_prefix[3] = {};

// receipt says how a CPU has counted its latest packet at the input hook, in case IPVS takes that packet.
struct receipt {
	u64 entry; // the packet's _nfct, or 0 if no request was counted
	u32 slot;
	bool began_attempt;
};

struct {
	int (*type)[BPF_MAP_TYPE_PERCPU_ARRAY];
	int (*max_entries)[1];
	u32 *key;
	struct receipt *value;
} podway_receipts SEC(".maps");

INLINE struct receipt *own_receipt(void)
{
	u32 only = 0;
	return bpf_map_lookup_elem(&podway_receipts, &only);
}

INLINE u32 pod_link(const struct net_device *dev)
{
	if (!dev)
		return 0;
	bool is_pod = dev->name[0] == pod_link_prefix[0] && dev->name[1] == pod_link_prefix[1] &&
		      dev->name[2] == pod_link_prefix[2];
	return is_pod ? dev->ifindex : 0;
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

INLINE bool read_packet(struct sighting *p, const struct bpf_nf_ctx *ctx)
{
	struct sk_buff *skb = ctx->skb;
	p->size = skb->len;
	p->v6 = ctx->state->pf == NFPROTO_IPV6;
	p->transport = (u16)(skb->transport_header - skb->network_header);
	return !bpf_dynptr_from_skb((struct __sk_buff *)skb, 0, &p->data);
}

INLINE struct nf_conn___flows *connection_of(u64 nfct)
{
	return bpf_rdonly_cast((void *)(nfct & ~7ul), KERNEL_TYPE_ID(struct nf_conn___flows));
}

// may_lead_to_pod is for a packet that passes no pod of this node. A node counts the connections that another
// node's pod would take for the node's own, and those that it translates. The daemon drops those that reach no pod.
INLINE bool may_lead_to_pod(const struct sighting *p, const struct bpf_nf_ctx *ctx, bool is_reply)
{
	if (ctx->state->hook == NF_INET_LOCAL_IN)
		return is_reply || is_redirected(&p->key);
	if (ctx->skb->skb_iif)
		return p->status & IPS_SRC_NAT;
	return !is_reply || is_redirected(&p->key);
}

// count adds a packet to the tally. from and to are the veths that it passes, or 0. receipt may be null.
INLINE void count(const struct bpf_nf_ctx *ctx, u32 from, u32 to, struct receipt *receipt)
{
	u64 nfct = ctx->skb->_nfct, info = nfct & 7;
	bool is_tracked = nfct & ~7ul, may_be_answer = to && info == IP_CT_UNTRACKED && !ctx->skb->skb_iif;
	struct sighting p = {};
	if ((!is_tracked && !may_be_answer) || !read_packet(&p, ctx))
		return;
	if (!is_tracked) {
		copy_untracked_answer(&p, to);
		return;
	}
	struct nf_conn___flows *ct = connection_of(nfct);
	p.status = ct->status;
	if (info == IP_CT_RELATED_REPLY && (p.status & IPS_SEEN_REPLY || !is_refusal(&p)))
		return;

	bool is_reply = info >= IP_CT_IS_REPLY;
	read_key(&p, ct);
	if (!from && !to && !may_lead_to_pod(&p, ctx, is_reply))
		return;
	p.key.client_link = is_reply ? to : from;
	p.key.server_link = is_reply ? from : to;
	u32 index = find_slot(&p.key);
	p.half = index >= HALF_SLOTS;
	struct slot *s = slot_at(index);
	if (!s)
		return;
	if (!is_reply) {
		bool began_attempt = count_request(&p, s, ct);
		if (receipt)
			*receipt = (struct receipt){nfct, index, began_attempt};
	} else if (info == IP_CT_RELATED_REPLY) {
		count_refusal(&p, s);
	} else {
		count_reply(&p, s);
	}
	if (info == IP_CT_IS_REPLY && to && p.key.dialled_port == htons(DNS_PORT))
		copy_answer(&p, to, p.key.protocol);
}

INLINE bool is_loopback(const struct net_device *dev)
{
	return dev && dev->ifindex == LOOPBACK_LINK;
}

// podway_input runs before any policy.
SEC("netfilter") int podway_input(struct bpf_nf_ctx *ctx)
{
	struct receipt *receipt = own_receipt();
	if (receipt)
		receipt->entry = 0;
	if (!is_loopback(ctx->state->in))
		count(ctx, pod_link(ctx->state->in), 0, receipt);
	return NF_ACCEPT;
}

// podway_forward runs before any policy.
SEC("netfilter") int podway_forward(struct bpf_nf_ctx *ctx)
{
	u32 from = pod_link(ctx->state->in), to = pod_link(ctx->state->out);
	if (from || to)
		count(ctx, from, to, 0);
	return NF_ACCEPT;
}

// podway_leave runs at postrouting, after source NAT. It counts the node's own packets, and those that it passes on.
SEC("netfilter") int podway_leave(struct bpf_nf_ctx *ctx)
{
	u32 to = pod_link(ctx->state->out);
	bool is_counted = ctx->skb->skb_iif && (to || pod_link(ctx->state->in));
	if (!is_counted && !is_loopback(ctx->state->out))
		count(ctx, 0, to, 0);
	return NF_ACCEPT;
}

// take_back undoes what podway_input has counted for a packet.
INLINE void take_back(const struct bpf_nf_ctx *ctx)
{
	struct receipt *receipt = own_receipt();
	u64 nfct = ctx->skb->_nfct;
	if (!receipt || receipt->entry != nfct)
		return;
	receipt->entry = 0;
	struct slot *s = slot_at(receipt->slot);
	struct sighting p = {.half = receipt->slot >= HALF_SLOTS};
	if (!s || !read_packet(&p, ctx))
		return;
	struct nf_conn___flows *ct = connection_of(nfct);
	p.status = ct->status;
	read_key(&p, ct);
	uncount_request(&p, s, receipt->began_attempt);
}

// podway_ipvs counts a request again once IPVS has chosen its backend. IPVS takes it at input, after podway_input,
// and on the same CPU either leaves it there or sends it to postrouting. So this runs at both, before any policy.
SEC("netfilter") int podway_ipvs(struct bpf_nf_ctx *ctx)
{
	const struct nf_hook_state *state = ctx->state;
	struct sk_buff *skb = ctx->skb;
	bool is_request = skb->_nfct & ~7ul && (skb->_nfct & 7) < IP_CT_IS_REPLY;
	if (!is_from_ipvs(skb) || !is_request || !skb->skb_iif || is_loopback(state->in))
		return NF_ACCEPT;
	take_back(ctx);
	u32 from = pod_link(state->in), to = pod_link(state->out);
	if (from || to || state->hook == NF_INET_LOCAL_IN) // podway_leave counts the others
		count(ctx, from, to, 0);
	return NF_ACCEPT;
}
