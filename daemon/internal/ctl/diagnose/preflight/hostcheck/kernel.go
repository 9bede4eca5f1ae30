package hostcheck

import (
	"compress/gzip"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// module is a part of the kernel, which may also be built in.
type module struct {
	name, option string
	// without is what Podway lacks without it, and empty if it cannot work at all.
	without string
}

var modules = []module{
	{"veth", "VETH", ""},
	{"nf_tables", "NF_TABLES", ""},
	{"nf_conntrack", "NF_CONNTRACK", ""},
	{"nf_conntrack_netlink", "NF_CT_NETLINK", ""},
	{"nft_ct", "NFT_CT", ""},
	{"nft_nat", "NFT_NAT", ""},
	{"nft_masq", "NFT_MASQ", ""},
	{"nft_fib_inet", "NFT_FIB_INET", ""},
	{"vxlan", "VXLAN", "only peers on the same link are reached"},
	{"wireguard", "WIREGUARD", "encryption runs inside podwayd, which is slower"},
	{"sch_tbf", "NET_SCH_TBF", "pods with a bandwidth limit do not start"},
	{"ifb", "IFB", "pods with an egress bandwidth limit do not start"},
	{"nft_log", "NFT_LOG", noDrops},
	{"nft_limit", "NFT_LIMIT", noDrops},
	{"nfnetlink_log", "NETFILTER_NETLINK_LOG", noDrops},
	{"nft_compat", "NFT_COMPAT", noDomainNames},
	{"xt_NFQUEUE", "NETFILTER_XT_TARGET_NFQUEUE", noDomainNames},
	{"nfnetlink_queue", "NETFILTER_NETLINK_QUEUE", noDomainNames},
	{"nft_numgen", "NFT_NUMGEN", noServiceProxy},
	{"nft_reject_inet", "NFT_REJECT_INET", noServiceProxy},
}

const (
	noDrops        = "\"podwayctl drops\" shows nothing"
	noDomainNames  = "rules with domainNames open nothing"
	noServiceProxy = "the Service proxy does not work"
)

func (h Host) kernel() []Result {
	release, err := h.read("/proc/sys/kernel/osrelease")
	if err != nil {
		return []Result{
			{"Kernel", Problem, err.Error(), "Run this on a Linux node, or name its root with --host-root."},
		}
	}
	release = strings.TrimSpace(release)
	results := append([]Result{judgeRelease(release)}, h.modules(release)...)

	btf := Result{"BTF", OK, "present", ""}
	if !h.exists("/sys/kernel/btf/vmlinux") {
		btf = Result{"BTF", Warning, "missing, so the fast path stays off",
			"For the fast path, use a kernel with CONFIG_DEBUG_INFO_BTF."}
	}
	tun := Result{"/dev/net/tun", OK, "present", ""}
	if !h.exists("/dev/net/tun") {
		tun = Result{"/dev/net/tun", Warning, "missing, so Podway's pod does not start with encryption",
			"Load the module tun. If the kernel has WireGuard, set the chart's encryption.userspace to false instead."}
	}
	return append(results, btf, tun)
}

func judgeRelease(release string) Result {
	version := make([]int, 2)
	_, _ = fmt.Sscanf(release, "%d.%d", &version[0], &version[1]) // what has no number counts as old
	if slices.Compare(version, []int{6, 1}) < 0 {
		return Result{"Kernel", Warning, release + ", older than any that Podway was tested on",
			"Use Linux 6.1 or later."}
	}
	return Result{"Kernel", OK, release, ""}
}

func (h Host) modules(release string) (results []Result) {
	builtIn, _ := h.read("/lib/modules/" + release + "/modules.builtin")
	loadable, _ := h.read("/lib/modules/" + release + "/modules.dep")
	files, config := builtIn+loadable, h.kernelConfig()
	var present, unknown []string
	for _, m := range modules {
		remedy := "Install the package that has it, or use a kernel with CONFIG_" + m.option + "."
		switch {
		case h.exists("/sys/module/" + m.name), strings.Contains(files, "/"+m.name+".ko"),
			regexp.MustCompile(`(?m)^CONFIG_` + m.option + `=y$`).MatchString(config):
			present = append(present, m.name)
		case files == "" && (config == "" || strings.Contains(config, "CONFIG_"+m.option+"=m")):
			unknown = append(unknown, m.name)
		case m.without == "":
			results = append(results, Result{"Module " + m.name, Problem, "missing", remedy})
		default:
			results = append(results, Result{"Module " + m.name, Warning, "missing, so " + m.without, remedy})
		}
	}
	if len(unknown) > 0 {
		results = append(results, Result{"Modules", Warning, "not loaded: " + strings.Join(unknown, ", "),
			"There is no list in /lib/modules/" + release + " to say whether they can be. Try modprobe."})
	}
	if len(present) > 0 {
		results = slices.Insert(results, 0, Result{"Modules", OK, strings.Join(present, ", "), ""})
	}
	return results
}

// kernelConfig returns "" for a kernel that does not show it.
func (h Host) kernelConfig() string {
	packed, _ := h.read("/proc/config.gz")
	reader, err := gzip.NewReader(strings.NewReader(packed))
	if err != nil {
		return ""
	}
	config, _ := io.ReadAll(reader)
	return string(config)
}
