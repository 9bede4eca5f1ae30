//go:build !linux

package uninstall

import "errors"

// Run fails, since only a Linux machine can be a node.
func (Node) Run(func()) (Outcome, error) {
	return Outcome{}, errors.New("this machine is no node; to take Podway off the nodes from here, pass --cluster")
}
