// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
//
// The two programs on the veth of an isolated pod. The node may open
// connections to the pod, and the pod may answer them. All else is dropped.
// They need neither netfilter nor the kernel's BTF.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define htons __builtin_bswap16

char _license[] SEC("license") = "Dual BSD/GPL";

// From linux/bpf.h and linux/pkt_cls.h.
struct __sk_buff {
	u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto, priority;
	u32 ingress_ifindex;
};
static void *(*bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*bpf_ktime_get_ns)(void) = (void *)5;
static long (*bpf_skb_load_bytes)(const void *skb, u32 offset, void *to, u32 len) = (void *)26;
enum { BPF_MAP_TYPE_LRU_HASH = 9 };
enum { PASS = -1, DROP = 2 }; // TC_ACT_UNSPEC and TC_ACT_SHOT

enum { ETH_HLEN = 14, ETH_P_IP = 0x0800, ETH_P_ARP = 0x0806, ETH_P_IPV6 = 0x86dd };
enum { ICMP = 1, TCP = 6, UDP = 17, ICMPV6 = 58, SCTP = 132 };
enum { ECHO_REPLY = 0, ECHO_REPLY_V6 = 129, NEIGHBOUR_SOLICITATION = 135, NEIGHBOUR_ADVERTISEMENT = 136 };
enum { TCP_SYN = 0x02, TCP_ACK = 0x10 };

// An IPv4 address is mapped into IPv6.
struct address {
	u16 words[8];
};

struct packet {
	struct address source, dest;
	u16 source_port, dest_port;
	u8 protocol;
	u8 icmp_type;
	u8 opens; // it is the first packet of a TCP connection
	u8 plain; // it has no IP options, and its transport header was read
};

// connection is one that the node has opened. ICMP has the ports 0.
struct connection {
	struct address node;
	u16 node_port, pod_port;
	u32 protocol;
};

struct {
	int (*type)[BPF_MAP_TYPE_LRU_HASH];
	int (*max_entries)[16384];
	struct connection *key;
	u8 *value;
} podway_opened SEC(".maps");

// attempt and tally are read by refused.go. Later releases read them too, so their layout must stay.
struct attempt {
	struct address source, dest;
	u16 dest_port; // in the network's byte order
	u16 protocol;
};

struct tally {
	u64 packets, first_ns, last_ns;
};

struct {
	int (*type)[BPF_MAP_TYPE_LRU_HASH];
	int (*max_entries)[4096];
	struct attempt *key;
	struct tally *value;
} podway_refused SEC(".maps");

// parse_ipv4 returns the offset of the transport header, or 0 if the packet has none at the usual place.
INLINE u32 parse_ipv4(struct __sk_buff *skb, struct packet *p)
{
	u16 header[10];
	if (bpf_skb_load_bytes(skb, ETH_HLEN, header, sizeof(header)))
		return 0;
	p->protocol = header[4] >> 8;
	p->source.words[5] = p->dest.words[5] = 0xffff;
	p->source.words[6] = header[6];
	p->source.words[7] = header[7];
	p->dest.words[6] = header[8];
	p->dest.words[7] = header[9];

	int has_options = (header[0] & 0x0f) != 5;
	int later_fragment = header[3] & htons(0x1fff);
	return has_options || later_fragment ? 0 : ETH_HLEN + sizeof(header);
}

INLINE u32 parse_ipv6(struct __sk_buff *skb, struct packet *p)
{
	if (bpf_skb_load_bytes(skb, ETH_HLEN + 6, &p->protocol, 1) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN + 8, &p->source, sizeof(p->source)) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN + 24, &p->dest, sizeof(p->dest)))
		return 0;
	return ETH_HLEN + 40;
}

INLINE int is_ip(struct __sk_buff *skb)
{
	return skb->protocol == htons(ETH_P_IP) || skb->protocol == htons(ETH_P_IPV6);
}

INLINE void parse(struct __sk_buff *skb, struct packet *p)
{
	u32 transport = skb->protocol == htons(ETH_P_IP) ? parse_ipv4(skb, p) : parse_ipv6(skb, p);
	u16 start[2];
	if (!transport || bpf_skb_load_bytes(skb, transport, start, sizeof(start)))
		return;

	u8 flags = 0;
	if (p->protocol == TCP && bpf_skb_load_bytes(skb, transport + 13, &flags, 1))
		return;
	p->opens = (flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;

	if (p->protocol == TCP || p->protocol == UDP || p->protocol == SCTP) {
		p->source_port = start[0];
		p->dest_port = start[1];
	} else {
		p->icmp_type = start[0] & 0xff;
	}
	p->plain = 1;
}

SEC("tc") int podway_iso_to(struct __sk_buff *skb)
{
	// A packet that the node has made came in by no link.
	int forwarded = skb->ingress_ifindex != 0;
	if (!is_ip(skb))
		return forwarded ? DROP : PASS;

	struct packet p = {};
	parse(skb, &p);
	struct connection c = {p.source, p.source_port, p.dest_port, p.protocol};
	if (forwarded) {
		// Masquerade may have given it the address and port of a connection that the node once opened.
		bpf_map_delete_elem(&podway_opened, &c);
		return DROP;
	}

	if (bpf_map_lookup_elem(&podway_opened, &c))
		return PASS;
	if (p.protocol == TCP && !p.opens)
		return DROP; // the connection is older than the isolation
	u8 present = 1;
	bpf_map_update_elem(&podway_opened, &c, &present, 0);
	return PASS;
}

INLINE int is_neighbour_discovery(const struct packet *p)
{
	return p->protocol == ICMPV6 &&
	       (p->icmp_type == NEIGHBOUR_SOLICITATION || p->icmp_type == NEIGHBOUR_ADVERTISEMENT);
}

INLINE int stays_on_link(const struct address *a)
{
	return a->words[0] == htons(0xff02) || a->words[0] == htons(0xfe80);
}

INLINE int could_be_answer(const struct packet *p)
{
	switch (p->protocol) {
	case TCP:
		return !p->opens;
	case UDP:
		return 1;
	case ICMP:
		return p->icmp_type == ECHO_REPLY;
	case ICMPV6:
		return p->icmp_type == ECHO_REPLY_V6 || is_neighbour_discovery(p);
	}
	return 0;
}

INLINE void count_refusal(const struct packet *p)
{
	struct attempt a = {p->source, p->dest, p->dest_port, p->protocol};
	u64 now = bpf_ktime_get_ns();
	struct tally *known = bpf_map_lookup_elem(&podway_refused, &a);
	if (known) {
		__sync_fetch_and_add(&known->packets, 1);
		known->last_ns = now;
		return;
	}
	struct tally first = {1, now, now};
	bpf_map_update_elem(&podway_refused, &a, &first, 0);
}

SEC("tc") int podway_iso_from(struct __sk_buff *skb)
{
	if (!is_ip(skb))
		return skb->protocol == htons(ETH_P_ARP) ? PASS : DROP;

	struct packet p = {};
	parse(skb, &p);
	if (stays_on_link(&p.dest) && is_neighbour_discovery(&p))
		return PASS;

	struct connection c = {p.dest, p.dest_port, p.source_port, p.protocol};
	if (p.plain && could_be_answer(&p) && bpf_map_lookup_elem(&podway_opened, &c))
		return PASS;
	// The pod's kernel sends listener reports by itself, which are not worth counting.
	if (!stays_on_link(&p.dest))
		count_refusal(&p);
	return DROP;
}
