package services

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"strconv"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/reconcile"
)

// kube-proxy's defaults.
const (
	entriesPerCore, fewestEntries = 32768, 131072
	entriesPerBucket              = 4
)

// timeouts replace the kernel's defaults, in seconds. What an operator has set stays.
var timeouts = []struct{ key, kernel, wanted string }{
	{"netfilter/nf_conntrack_tcp_timeout_established", "432000", "86400"},
	{"netfilter/nf_conntrack_tcp_timeout_close_wait", "60", "3600"},
}

// tuning is the part that gives conntrack the room and the timeouts that kube-proxy would.
type tuning struct{ dir sysctl.Dir }

func (t tuning) Sync(context.Context, bool) (result reconcile.Result, err error) {
	wanted := map[string]string{}
	for _, timeout := range timeouts {
		if t.dir.Get(timeout.key) == timeout.kernel {
			wanted[timeout.key] = timeout.wanted
		}
	}
	entries := max(entriesPerCore*runtime.NumCPU(), fewestEntries)
	for key, least := range map[string]int{
		"netfilter/nf_conntrack_max": entries, "netfilter/nf_conntrack_buckets": entries / entriesPerBucket,
	} {
		if now, err := strconv.Atoi(t.dir.Get(key)); err == nil && now > 0 && now < least { // 0 is no limit
			wanted[key] = strconv.Itoa(least)
		}
	}
	for key, value := range wanted {
		written, setErr := t.dir.Set(key, value)
		result.Note(written, "sysctl net/"+key)
		if !errors.Is(setErr, fs.ErrPermission) { // on a node that is a container, the size is the machine's
			err = errors.Join(err, setErr)
		}
	}
	return result, err
}
