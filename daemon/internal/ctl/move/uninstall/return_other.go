//go:build !linux

package uninstall

import (
	"context"
	"errors"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// ReturnTo fails, since only a Linux machine can be a node.
func (Node) ReturnTo(context.Context, *foreign.Driver, *kube.Client, string) (Outcome, error) {
	return Outcome{}, errors.New(`this machine is no node; from here, run "podwayctl migrate --rollback"`)
}
