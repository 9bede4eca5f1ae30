package nft

import (
	"errors"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const tableHasOwner = 2 // NFT_TABLE_F_OWNER

// ErrNoOwner is the error of an owned table's writer before Linux 5.12.
var ErrNoOwner = errors.New("the kernel has no tables with an owner")

// NewOwnedWriter returns the writer of a table that belongs to the writer's
// socket. No other program can change it, and "flush ruleset" passes it by. It
// goes when the writer is closed or fails, and when the process ends.
func NewOwnedWriter(name string) *Writer {
	w := NewWriter(name)
	w.owned = true
	return w
}

// createOwned adds an owned table, in a transaction of its own: the library
// sends no table flags. A plain table of that name is replaced.
func (c *connection) createOwned(name string) error {
	message := func(kind uint16, flags netlink.HeaderFlags, body []byte) netlink.Message {
		return netlink.Message{
			Header: netlink.Header{Type: netlink.HeaderType(kind), Flags: netlink.Request | flags}, Data: body,
		}
	}
	const subsystem = unix.NFNL_SUBSYS_NFTABLES << 8
	batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	messages := []netlink.Message{message(unix.NFNL_MSG_BATCH_BEGIN, 0, batch)}
	existing, err := c.reader.Table(Inet(name))
	if err != nil {
		return err
	}
	if existing != nil {
		messages = append(messages, message(subsystem|unix.NFT_MSG_DELTABLE, 0, Inet(name).request()))
	}
	table := Inet(name).request().Add(unix.NFTA_TABLE_FLAGS, 0, 0, 0, tableHasOwner)
	messages = append(messages,
		message(subsystem|unix.NFT_MSG_NEWTABLE, netlink.Create|netlink.Acknowledge, table),
		message(unix.NFNL_MSG_BATCH_END, 0, batch))
	c.extendDeadline()
	if _, err := c.raw.SendMessages(messages); err != nil {
		return err
	}
	_, err = c.raw.Receive()
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		return ErrNoOwner
	}
	return err
}
