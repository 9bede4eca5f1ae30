//go:build linux

package trial

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
)

// Send makes all probes at once. It fails only if it may not send.
func (t *Trial) Send(probes []Probe) ([]Result, error) {
	results, errs := make([]Result, len(probes)), make([]error, len(probes))
	var running sync.WaitGroup
	for i, p := range probes {
		r := &results[i]
		running.Go(func() { r.Largest, errs[i] = t.ping(p) })
		running.Go(func() {
			if err := t.exchange(p, r); err != nil {
				r.TCPError = brief(err)
			}
		})
	}
	running.Wait()
	for _, err := range errs {
		if errors.Is(err, os.ErrPermission) {
			return nil, errors.New("sending pings takes root or CAP_NET_RAW")
		}
	}
	return results, nil
}

// dial connects from an end. The kernel chooses the source, except for the gateway.
func (t *Trial) dial(p Probe, dialer net.Dialer, network, address string) (conn net.Conn, err error) {
	connect := func() error {
		conn, err = dialer.Dial(network, address)
		return err
	}
	dialer.Timeout = p.Timeout
	switch gateway := t.Listener(Gateway, p.To.Addr().Is6()).Addr().AsSlice(); {
	case p.From == Pod && t.pod != nil:
		err = t.pod.enter(connect)
		return conn, err
	case p.From == Node:
	case network == "tcp":
		dialer.LocalAddr = &net.TCPAddr{IP: gateway}
	default:
		dialer.LocalAddr = &net.IPAddr{IP: gateway}
	}
	err = connect()
	return conn, err
}

// brief leaves out the addresses, which the reader has already.
func brief(err error) string {
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return "timed out"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
