package attachment

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/nldump"
	"github.com/podway/podway/internal/owned"
)

// dumpTable lists the elements of a set or the rules of a chain, both of which
// are asked for by table and name. What does not exist is empty. google/nftables
// notices neither that nor an interrupted dump.
func dumpTable(kind int, name string) ([][]byte, error) {
	messages, err := nldump.Retry(func() ([][]byte, error) {
		req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_DUMP)
		req.AddData(&nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_INET})
		req.AddData(nl.NewRtAttr(1, nl.ZeroTerminated(owned.PodsTable)))
		req.AddData(nl.NewRtAttr(2, nl.ZeroTerminated(name)))
		return req.Execute(unix.NETLINK_NETFILTER, 0)
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return messages, err
}

type element struct{ Key, Val []byte }

func readSet(name string) ([]element, error) {
	messages, err := dumpTable(unix.NFT_MSG_GETSETELEM, name)
	var elements []element
	for _, m := range messages {
		list, _ := nl.ParseRouteAttr(nested(m[nl.SizeofNfgenmsg:], unix.NFTA_SET_ELEM_LIST_ELEMENTS))
		for _, e := range list {
			elements = append(elements, element{
				nested(e.Value, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE),
				nested(e.Value, unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VALUE),
			})
		}
	}
	return elements, err
}
