package attachment

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// dumpTable lists the elements of a set or the rules of a chain, both of which
// are asked for by table and name; rules also by table alone. What does not exist
// is empty. google/nftables notices neither that nor an interrupted dump.
func dumpTable(kind uint16, table, name string) ([]nlsock.Attributes, error) {
	socket, err := nlsock.Open(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	header := nlsock.Attributes{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}
	request := header.AddText(1, table)
	if name != "" {
		request = request.AddText(2, name)
	}
	messages, err := nlsock.List(socket, unix.NFNL_SUBSYS_NFTABLES<<8|kind, request,
		func(m []byte) (nlsock.Attributes, bool) { return bytes.Clone(m[len(header):]), true })
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return messages, err
}

func hasRules(table, chain string) bool {
	rules, _ := dumpTable(unix.NFT_MSG_GETRULE, table, chain)
	return len(rules) > 0
}

// NodeGuarded reports whether the daemon's table has its rules.
func NodeGuarded() bool { return hasRules(owned.NodeTable, "") }

type element struct{ Key, Val []byte }

func readSet(name string) ([]element, error) {
	messages, err := dumpTable(unix.NFT_MSG_GETSETELEM, owned.PodsTable, name)
	var elements []element
	for _, m := range messages {
		for _, e := range m.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			elements = append(elements, element{
				e.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE),
				e.Get(unix.NFTA_SET_ELEM_DATA).Get(unix.NFTA_DATA_VALUE),
			})
		}
	}
	return elements, err
}
