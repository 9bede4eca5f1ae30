// Podway is the CNI plugin: it gives a pod a routed veth, its hostPorts and its
// bandwidth limits. Under the name "loopback" it is that plugin instead.
package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/plugins/internal/cni"
)

func main() {
	if filepath.Base(os.Args[0]) == "loopback" {
		cni.Plugin{
			Name: "Podway's loopback", Versions: netconf.AllVersions(), Add: addLoopback, Check: checkLoopback,
		}.Main()
		return
	}
	cni.Plugin{
		Name: "podway", Versions: netconf.Versions(), Logged: true,
		Add: add, Del: del, Check: check, GC: gc, Status: status,
	}.Main()
}

// coded gives the errors of package attachment their CNI codes.
func coded(err error) error {
	switch {
	case errors.Is(err, attachment.ErrNamespace):
		return cni.Errorf(types.ErrInvalidNetNS, "%v", err)
	case errors.Is(err, attachment.ErrExists):
		return cni.Errorf(types.ErrInvalidEnvironmentVariables, "%v", err)
	case errors.Is(err, attachment.ErrUnknown):
		return cni.Errorf(types.ErrUnknownContainer, "%v", err)
	}
	return err
}
