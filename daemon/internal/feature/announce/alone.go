package announce

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// While a holder's daemon is away, another node answers ARP for it. A node that is alone on its link has nobody to
// do that. So its daemon, as it stops, leaves a table with which the kernel answers until the next daemon is up.

var aloneTable = nft.TableID{Family: unix.NFPROTO_NETDEV, Name: owned.BalancerARPTable}

// leaveAnswers makes the kernel answer ARP for some IPv4 addresses on a link, for as long as a restart may take.
func leaveAnswers(link net.Interface, addrs []netip.Addr) error {
	const elementsPerMessage = 500
	return iptables.Transact(func(conn *nftables.Conn) error {
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyNetdev, Name: aloneTable.Name})
		name := fmt.Sprint("link", link.Index)
		set := &nftables.Set{
			Table: table, Name: name, KeyType: nftables.TypeIPAddr, HasTimeout: true, Timeout: election.RestartWithin,
		}
		if err := conn.AddSet(set, nil); err != nil {
			return err
		}
		for chunk := range slices.Chunk(addrs, elementsPerMessage) {
			var elements []nftables.SetElement
			for _, a := range chunk {
				elements = append(elements, nftables.SetElement{Key: a.AsSlice()})
			}
			if err := conn.SetAddElements(set, elements); err != nil {
				return err
			}
		}
		chain := conn.AddChain(&nftables.Chain{
			Table: table, Name: name, Type: nftables.ChainTypeFilter, Device: link.Name,
			Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityFilter,
		})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: answerARP(link, set.Name)})
		return nil
	})
}

// frameField is a stretch of an ARP frame.
type frameField struct {
	base         expr.PayloadBase
	offset, size uint32
}

var (
	frameDest   = frameField{expr.PayloadBaseLLHeader, 0, 6}
	frameSource = frameField{expr.PayloadBaseLLHeader, 6, 6}
	operation   = frameField{expr.PayloadBaseNetworkHeader, 6, 2}
	senderMAC   = frameField{expr.PayloadBaseNetworkHeader, 8, 6}
	senderAddr  = frameField{expr.PayloadBaseNetworkHeader, 14, 4}
	targetMAC   = frameField{expr.PayloadBaseNetworkHeader, 18, 6}
	targetAddr  = frameField{expr.PayloadBaseNetworkHeader, 24, 4}
)

func (f frameField) read() nft.Field { return nft.Payload(f.base, f.offset, f.size) }

func (f frameField) write(register uint32) nft.Rule {
	return nft.Rule{&expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: register, Base: f.base, Offset: f.offset, Len: f.size,
	}}
}

func (f frameField) copyFrom(other frameField) nft.Rule {
	return nft.Join(other.read().Load(1), f.write(1))
}

func (f frameField) set(value []byte) nft.Rule {
	return nft.Join(nft.Rule{&expr.Immediate{Register: 1, Data: value}}, f.write(1))
}

// answerARP turns a request for an address of the set into its reply, and sends that back.
func answerARP(link net.Interface, set string) nft.Rule {
	const request, reply = 1, 2
	isARP := nft.Rule{
		&expr.Meta{Key: expr.MetaKeyPROTOCOL, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(nft.Port(unix.ETH_P_ARP))},
	}
	sendBack := nft.Rule{
		&expr.Immediate{Register: 1, Data: word(uint32(link.Index))}, &expr.Dup{RegDev: 1, IsRegDevSet: true},
	}
	return nft.Join(isARP, operation.read().Is(nft.Port(request)), targetAddr.read().In(set),
		targetAddr.read().Load(2), targetAddr.copyFrom(senderAddr), senderAddr.write(2),
		targetMAC.copyFrom(senderMAC), senderMAC.set(link.HardwareAddr), operation.set([]byte{0, reply}),
		frameDest.copyFrom(frameSource), frameSource.set(link.HardwareAddr), sendBack, nft.Drop())
}

// removeAnswers deletes the table, if there is one.
func removeAnswers() (removed []string, err error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	if table, err := reader.Table(aloneTable); table == nil {
		return nil, err
	}
	if err := nft.DeleteTable(aloneTable); err != nil {
		return nil, err
	}
	return []string{"nftables table netdev " + aloneTable.Name}, nil
}
