// Package sysctl reads and writes settings under /proc/sys/net.
package sysctl

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Dir is /proc/sys/net, or a mount of it.
type Dir string

// Get returns a setting such as "ipv4/ip_forward", or "" if there is none.
func (d Dir) Get(key string) string {
	data, _ := os.ReadFile(filepath.Join(string(d), key))
	return strings.TrimSpace(string(data))
}

// Differs reports whether a setting exists, and has another value.
func (d Dir) Differs(key, value string) bool {
	now := d.Get(key)
	return now != "" && now != value
}

// Set writes a setting if it exists and differs.
func (d Dir) Set(key, value string) (changed bool, err error) {
	if !d.Differs(key, value) {
		return false, nil
	}
	if err := os.WriteFile(filepath.Join(string(d), key), []byte(value), 0); err != nil {
		return false, fmt.Errorf("setting net/%s to %s (in a pod, mount the host's /proc/sys/net at --sysctl-dir): %w",
			key, value, err)
	}
	return true, nil
}
