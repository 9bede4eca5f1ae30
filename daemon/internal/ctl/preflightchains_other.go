//go:build !linux

package ctl

func iptablesChains() []string { return nil }
