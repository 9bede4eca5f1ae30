package takeover

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// removeSets destroys the IP sets whose names start with one of the prefixes. It leaves one that a rule still uses.
// The kernel takes a moment to let go of rules, so it waits for that if some have just been deleted.
func removeSets(prefixes []string, rulesDeleted bool) (changed bool, err error) {
	if len(prefixes) == 0 {
		return false, nil
	}
	deadline := time.Now().Add(slowPoll)
	for _, name := range setNames() {
		if !hasPrefix(name, prefixes...) {
			continue
		}
		const inUse = nl.IPSetError(nl.IPSET_ERR_BUSY)
		destroyErr := netlink.IpsetDestroy(name)
		for errors.Is(destroyErr, inUse) && rulesDeleted && time.Now().Before(deadline) {
			time.Sleep(quickPoll)
			destroyErr = netlink.IpsetDestroy(name)
		}
		if destroyErr != nil && !errors.Is(destroyErr, inUse) {
			err = errors.Join(err, fmt.Errorf("removing the IP set %s: %w", name, destroyErr))
		}
		changed = changed || destroyErr == nil
	}
	return changed, err
}

// setNames asks for the names alone. The library's own listing reads every member, and logs what it does not know.
func setNames() (names []string) {
	const namesOnly = 1 << 1 // IPSET_FLAG_LIST_SETNAME
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_IPSET<<8|nl.IPSET_CMD_LIST, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET, Version: nl.NFNETLINK_V0})
	request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, nl.Uint8Attr(nl.IPSET_PROTOCOL)))
	request.AddData(&nl.Uint32Attribute{Type: nl.IPSET_ATTR_FLAGS | nl.NLA_F_NET_BYTEORDER, Value: namesOnly})
	messages, _ := request.Execute(unix.NETLINK_NETFILTER, 0) // a kernel without IP sets has none
	for _, message := range messages {
		names = append(names, nlsock.Attributes(message[nl.SizeofNfgenmsg:]).Get(nl.IPSET_ATTR_SETNAME).Text())
	}
	return names
}
