package ctl

import "github.com/podway/podway/daemon/internal/ctl/demo"

func init() { register(demo.Command) }
