// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// The part of the kernel's interface that the fast path uses. It is spelled
// out here so that the object depends on no installed header.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef _Bool bool;
#define true 1
#define false 0

#define SEC(name) __attribute__((section(name), used))
#define KFUNC __attribute__((section(".ksyms")))
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __attribute__((noinline))
// The loader answers this from the running kernel's types.
#define KERNEL_HAS(type, value) __builtin_preserve_enum_value(*(typeof(type) *)value, 0)
#define KERNEL_HAS_FIELD(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)
#define offsetof __builtin_offsetof
#define htons(x) __builtin_bswap16(x) // the object is little-endian
#define ntohs(x) __builtin_bswap16(x)
#define htonl(x) __builtin_bswap32(x)
#define ntohl(x) __builtin_bswap32(x)

// Headers on the wire.

enum { ETH_P_IP = 0x0800, ETH_P_IPV6 = 0x86dd, ETH_MIN_FRAME = 64 };
enum { IPPROTO_TCP = 6, IPPROTO_UDP = 17 };
enum { IP_FRAGMENT = 0x3fff, IPV6_FLOWINFO = 0x0fffffff };
enum { ECN_MASK = 3, ECN_ECT0 = 2, ECN_CE = 3, VXLAN_HAS_VNI = 0x08000000 };
enum { TCP_FIN = 0x01, TCP_SYN = 0x02, TCP_RST = 0x04, TCP_ACK = 0x10, TCP_URG = 0x20 };
enum { TCP_MAX_SCALE = 14 };

struct macs {
	u16 dst[3], src[3];
};

struct eth {
	struct macs macs;
	u16 proto;
};

struct ip4 {
	u8 version_ihl, tos;
	u16 len, id, fragment;
	u8 ttl, proto;
	u16 check;
	u32 addrs[2]; // source, destination
};

struct ip6 {
	u32 flow;
	u16 len;
	u8 proto, ttl;
	u32 addrs[8]; // source, destination
};

struct udp {
	u16 sport, dport, len, check;
};

struct vxlan {
	u32 flags, vni;
};

struct tcp {
	u16 sport, dport;
	u32 seq, ack;
	u8 offset, flags;
	u16 window, check, urgent;
};

// From linux/bpf.h and linux/pkt_cls.h. These layouts never change.

enum { AF_INET = 2, AF_INET6 = 10, PACKET_HOST = 0, PACKET_MULTICAST = 2 };
enum { TC_ACT_UNSPEC = -1, TC_ACT_SHOT = 2 };
enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_ARRAY = 2, BPF_MAP_TYPE_PERCPU_ARRAY = 6 };
enum { BPF_MAP_TYPE_LRU_HASH = 9, BPF_MAP_TYPE_LPM_TRIE = 11 };
enum { BPF_FIB_LKUP_RET_NO_NEIGH = 7, BPF_FIB_LKUP_RET_FRAG_NEEDED = 8, BPF_FIB_LOOKUP_MARK = 1 << 5 };
enum { BPF_F_NO_PREALLOC = 1, BPF_F_MMAPABLE = 1 << 10, BPF_F_CURRENT_NETNS = -1 };
enum { BPF_ADJ_ROOM_MAC = 1, BPF_ADJ_ROOM_ENCAP_L2_SHIFT = 56, BPF_CSUM_LEVEL_DEC = 2 };
enum bpf_adj_room_flags {
	BPF_F_ADJ_ROOM_FIXED_GSO = 1 << 0,
	BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 = 1 << 1,
	BPF_F_ADJ_ROOM_ENCAP_L3_IPV6 = 1 << 2,
	BPF_F_ADJ_ROOM_ENCAP_L4_UDP = 1 << 4,
	BPF_F_ADJ_ROOM_NO_CSUM_RESET = 1 << 5,
	BPF_F_ADJ_ROOM_ENCAP_L2_ETH = 1 << 6,
	BPF_F_ADJ_ROOM_DECAP_L3_IPV4 = 1 << 7,
	BPF_F_ADJ_ROOM_DECAP_L3_IPV6 = 1 << 8,
	BPF_F_ADJ_ROOM_DECAP_L4_UDP = 1 << 10,
};
enum { BPF_F_PSEUDO_HDR = 0x10, BPF_F_MARK_MANGLED_0 = 0x20 };

struct __sk_buff {
	u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto;
	u32 priority, ingress_ifindex, ifindex, tc_index, cb[5], hash, tc_classid, data, data_end;
	u32 unused[23];
	u32 gso_size;
};

struct bpf_sock_tuple {
	union {
		struct {
			u32 addrs[2];
			u16 sport, dport;
		} ipv4;
		struct {
			u32 addrs[8];
			u16 sport, dport;
		} ipv6;
	};
};

struct bpf_fib_lookup {
	u8 family, l4_protocol;
	u16 sport, dport, tot_len;
	u32 ifindex;
	union {
		u8 tos;
		u32 flowinfo;
	};
	u32 src[4], dst[4]; // dst becomes the next hop
	u32 vlan;
	union {
		u32 mark; // in the question
		struct {
			u16 smac[3], dmac[3];
		};
	};
};

struct bpf_redir_neigh {
	u32 family, addr[4];
};

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_prandom_u32)(void) = (void *)7;
static long (*const bpf_l4_csum_replace)(struct __sk_buff *, u32 offset, u64 from, u64 to, u64 flags) = (void *)11;
static long (*const bpf_redirect)(u32 ifindex, u64 flags) = (void *)23;
static u32 (*const bpf_get_hash_recalc)(struct __sk_buff *) = (void *)34;
static long (*const bpf_skb_pull_data)(struct __sk_buff *, u32 len) = (void *)39;
static long (*const bpf_csum_update)(struct __sk_buff *, u32 sum) = (void *)40;
static long (*const bpf_skb_adjust_room)(struct __sk_buff *, s32 change, u32 mode, u64 flags) = (void *)50;
static long (*const bpf_fib_lookup)(void *, struct bpf_fib_lookup *, int size, u32 flags) = (void *)69;
static u64 (*const bpf_jiffies64)(void) = (void *)118;
static long (*const bpf_csum_level)(struct __sk_buff *, u64 level) = (void *)135;
static long (*const bpf_redirect_neigh)(u32 ifindex, struct bpf_redir_neigh *, int size, u64 flags) = (void *)152;
static long (*const bpf_redirect_peer)(u32 ifindex, u64 flags) = (void *)155;

// Conntrack. The loader finds each field's offset in the running kernel.

enum {
	IPS_ASSURED = 1 << 2,
	IPS_SRC_NAT = 1 << 4,
	IPS_DST_NAT = 1 << 5,
	IPS_SEQ_ADJUST = 1 << 6,
	IPS_DYING = 1 << 9,
	IPS_FIXED_TIMEOUT = 1 << 10,
	IPS_HELPER = 1 << 13,
	IPS_OFFLOAD = 1 << 14,
};
enum {
	TCP_CONNTRACK_SYN_RECV = 2,
	TCP_CONNTRACK_ESTABLISHED = 3,
	TCP_CONNTRACK_FIN_WAIT = 4,
	TCP_CONNTRACK_CLOSE_WAIT = 5,
	TCP_CONNTRACK_LAST_ACK = 6,
	TCP_CONNTRACK_TIME_WAIT = 7,
	TCP_CONNTRACK_CLOSE = 8,
	TCP_CONNTRACK_RETRANS = 12, // these two are timeouts, and no states
	TCP_CONNTRACK_UNACK = 13,
};
enum { IP_CT_TCP_FLAG_WINDOW_SCALE = 0x01, IP_CT_TCP_FLAG_BE_LIBERAL = 0x08, IP_CT_TCP_FLAG_MAXACK_SET = 0x20 };
enum { TCP_SYN_SET = 0, UDP_CT_REPLIED = 1 };

struct bpf_ct_opts {
	s32 netns_id, error;
	u8 l4proto, dir, reserved[2];
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

// The loader ignores a name's suffix.
struct bpf_fib_lookup___newer {
	u32 mark;
};

struct net {
	struct {
		struct {
			struct {
				unsigned int timeouts[14];
				u8 tcp_be_liberal, tcp_ignore_invalid_rst;
			} tcp;
			struct {
				unsigned int timeouts[2];
			} udp;
		} nf_ct_proto;
	} ct;
};

struct nf_conntrack_tuple {
	struct {
		union {
			u32 all[4];
		} u3;
		union {
			u16 all;
		} u;
	} src, dst;
};

struct nf_conn {
	struct {
		struct nf_conntrack_tuple tuple;
	} tuplehash[2];
	unsigned long status;
	struct {
		struct net *net;
	} ct_net;
	u32 mark;
	union {
		struct {
			struct {
				u32 td_end;    // the sequence number after the last one seen
				u32 td_maxwin; // the largest window that this end has offered
				u32 td_maxack; // the highest ACK that this end has sent
				u8 td_scale, flags;
			} seen[2];
			u8 state, last_index;
			u32 last_end;
		} tcp;
	} proto;
};

#pragma clang attribute pop

extern struct nf_conn *bpf_skb_ct_lookup(struct __sk_buff *, struct bpf_sock_tuple *, u32 tuple_size,
					 struct bpf_ct_opts *, u32 opts_size) KFUNC;
extern int bpf_ct_change_timeout(struct nf_conn *, u32 milliseconds) KFUNC;
extern int bpf_ct_change_status(struct nf_conn *, u32 status) KFUNC;
extern void bpf_ct_release(struct nf_conn *) KFUNC;
