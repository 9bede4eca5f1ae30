// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// The part of the kernel's interface that a netfilter program uses, beyond what the fast path does.
#pragma once

#include "../../fastpath/bpf/kernel.h"

#define KERNEL_TYPE_ID(type) __builtin_btf_type_id(*(typeof(type) *)0, 1)

enum { NF_ACCEPT = 1, NF_INET_LOCAL_IN = 1, NF_INET_POST_ROUTING = 4, NFPROTO_IPV6 = 10, LOOPBACK_LINK = 1 };
enum { IP_CT_IS_REPLY = 3, IP_CT_RELATED_REPLY = 4, IP_CT_UNTRACKED = 7 };
enum { IPS_SEEN_REPLY = 1 << 1, IPS_CONFIRMED = 1 << 3, TCP_CONNTRACK_SYN_SENT = 1 };
enum { IPPROTO_SCTP = 132, ICMP_UNREACHABLE = 3, ICMP_TOO_BIG = 4, ICMP6_UNREACHABLE = 1 };
enum { BPF_MAP_TYPE_RINGBUF = 27, BPF_RB_NO_WAKEUP = 1, BPF_RB_AVAIL_DATA = 0 };
enum { FIELD_OFFSET = 0, FIELD_EXISTS = 2, FIELD_LEFT_SHIFT = 4 };

struct bpf_dynptr {
	u64 opaque[2];
} __attribute__((aligned(8)));

static void *(*const bpf_ringbuf_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const bpf_ringbuf_submit)(void *data, u64 flags) = (void *)132;
static u64 (*const bpf_ringbuf_query)(void *ring, u64 what) = (void *)134;
static long (*const bpf_dynptr_read)(void *to, u32 size, const struct bpf_dynptr *, u32 offset, u64 flags) = (void *)201;

// The loader finds each field's offset in the running kernel.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct net_device {
	char name[16];
	int ifindex;
};

struct sk_buff {
	unsigned long _nfct; // the conntrack entry, with the packet's relation to it in the low three bits
	unsigned int len;
	int skb_iif;
	u16 transport_header, network_header;
	u8 ipvs_property : 1; // only in a kernel with IPVS
};

struct nf_hook_state {
	u8 hook, pf;
	struct net_device *in, *out;
};

struct bpf_nf_ctx {
	const struct nf_hook_state *state;
	struct sk_buff *skb;
};

// The loader ignores the suffix, which tells this view of the type from the fast path's.
struct nf_conn___flows {
	struct {
		struct {
			struct {
				union {
					u32 all[4];
				} u3;
				union {
					u16 all;
				} u;
				u8 protonum; // only in dst
			} src, dst;
		} tuple;
	} tuplehash[2];
	unsigned long status;
	union {
		struct {
			struct {
				u32 td_end;
			} seen[2];
			u8 state;
		} tcp;
	} proto;
};

#pragma clang attribute pop

// is_from_ipvs reads a field of one bit, whose place the loader gives as a byte and a shift.
INLINE bool is_from_ipvs(const struct sk_buff *skb)
{
	if (!__builtin_preserve_field_info(skb->ipvs_property, FIELD_EXISTS))
		return false;
	u64 byte = *((const u8 *)skb + __builtin_preserve_field_info(skb->ipvs_property, FIELD_OFFSET));
	return byte << __builtin_preserve_field_info(skb->ipvs_property, FIELD_LEFT_SHIFT) >> 63;
}

extern int bpf_dynptr_from_skb(struct __sk_buff *, u64 flags, struct bpf_dynptr *) KFUNC;
extern void *bpf_rdonly_cast(const void *, u32 type_id) KFUNC;
