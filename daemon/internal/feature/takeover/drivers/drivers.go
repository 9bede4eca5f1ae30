// Package drivers lists the networks that Podway can take over. It is the only package that imports them.
package drivers

import (
	"github.com/podway/podway/daemon/internal/feature/takeover/calico"
	"github.com/podway/podway/daemon/internal/feature/takeover/canal"
	"github.com/podway/podway/daemon/internal/feature/takeover/flannel"
	"github.com/podway/podway/daemon/internal/model/foreign"
)

// All are the drivers.
var All = []*foreign.Driver{
	flannel.Driver,
	canal.Driver,
	calico.Driver,
}

// Names returns the values that --take-over and --return-to take.
func Names() (names []string) {
	for _, driver := range All {
		names = append(names, driver.Name)
	}
	return names
}

// Find returns the driver of a name, or nil.
func Find(name string) *foreign.Driver {
	for _, driver := range All {
		if driver.Name == name {
			return driver
		}
	}
	return nil
}
