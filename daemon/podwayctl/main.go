// Podwayctl is the operator's tool for Podway, and its demo.
package main

import (
	"os"

	"github.com/podway/podway/daemon/internal/ctl"
)

func main() { os.Exit(ctl.Main()) }
