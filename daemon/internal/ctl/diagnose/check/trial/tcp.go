//go:build linux

package trial

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

// A listener answers a connection with the 16 bytes of the client's address,
// and then repeats a payload. That is large enough for the NIC to segment it.
const (
	payloadSize = 32 << 10
	longestEcho = time.Minute
	mostClients = 256
)

func echoBack(listener net.Listener) {
	clients := make(chan struct{}, mostClients)
	for {
		clients <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-clients }()
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(longestEcho))
			seen, payload := addrPort(conn.RemoteAddr()).Addr().As16(), make([]byte, payloadSize)
			if _, err := conn.Write(seen[:]); err != nil {
				return
			}
			if _, err := io.ReadFull(conn, payload); err == nil {
				_, _ = conn.Write(payload)
			}
		}()
	}
}

func (t *Trial) exchange(p Probe, r *Result) error {
	conn, err := t.dial(p, net.Dialer{}, "tcp", p.To.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(p.Timeout))
	var seen [16]byte
	if _, err := io.ReadFull(conn, seen[:]); err != nil {
		return err
	}
	r.Source = addrPort(conn.LocalAddr()).Addr()
	r.Seen = netip.AddrFrom16(seen).Unmap()
	sent, back := make([]byte, payloadSize), make([]byte, payloadSize)
	_, _ = rand.Read(sent)
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, back); err != nil {
		return err
	}
	if !bytes.Equal(sent, back) {
		return errors.New("the data came back changed")
	}
	return nil
}
