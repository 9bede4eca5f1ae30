package rtnl

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// AddClsact gives a link the qdisc that holds tc filters for both directions.
func (c Conn) AddClsact(l *Link) error {
	const handle, parent = 0xffff0000, 0xfffffff1 // TC_H_CLSACT
	var tcmsg nlsock.Attributes
	for _, field := range []uint32{unix.AF_UNSPEC, uint32(l.Index), handle, parent, 0} {
		tcmsg = binary.NativeEndian.AppendUint32(tcmsg, field)
	}
	return c.Do(Create.message(unix.RTM_NEWQDISC, 0, tcmsg.AddText(unix.TCA_KIND, "clsact")))
}
