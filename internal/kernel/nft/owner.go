package nft

import (
	"errors"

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

// createOwned adds an owned table, in a transaction of its own, so that a refusal
// can be told from others. A plain table of that name is replaced.
func (w *Writer) createOwned() error {
	tx := w.begin()
	tx.dropTable()
	tx.addTable(tableHasOwner)
	_, err := tx.commit()
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		return ErrNoOwner
	}
	return err
}
