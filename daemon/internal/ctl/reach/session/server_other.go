//go:build !linux

package session

import (
	"context"
	"errors"
	"io"
)

// Serve fails, since only a Linux machine can be a node.
func (Node) Serve(context.Context, io.Reader, io.Writer) error {
	return errors.New("this machine is no node, since it does not run Linux")
}
