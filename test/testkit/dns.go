package testkit

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/policymodel"
)

// ServeDNS answers on port 53 of a host, by UDP and TCP. A name in the zone leads to its address through two CNAMEs.
func ServeDNS(t lab.T, h *lab.Host, zone map[string]netip.Addr) {
	t.Helper()
	var udp net.PacketConn
	var tcp net.Listener
	lab.Must(t, "listening for DNS", h.Do(func() (err error) {
		udp, err = net.ListenPacket("udp", ":53")
		if err == nil {
			tcp, err = net.Listen("tcp", ":53")
		}
		return err
	}))
	t.Cleanup(func() { _, _ = udp.Close(), tcp.Close() })
	go func() {
		for buffer := make([]byte, 512); ; {
			size, from, err := udp.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(answerDNS(zone, buffer[:size]), from)
		}
	}()
	go func() {
		for {
			conn, err := tcp.Accept()
			if err != nil {
				return
			}
			if query, err := readFramed(conn); err == nil {
				_, _ = conn.Write(framed(answerDNS(zone, query)))
			}
			_ = conn.Close()
		}
	}()
}

func answerDNS(zone map[string]netip.Addr, packed []byte) []byte {
	var query dnsmessage.Message
	if query.Unpack(packed) != nil || len(query.Questions) != 1 {
		return nil
	}
	name := query.Questions[0].Name.String()
	for known, addr := range zone {
		if strings.EqualFold(known, name) {
			return policymodel.Answer(query.ID, name, 5, addr)
		}
	}
	return policymodel.Answer(query.ID, name, 5)
}

func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

func readFramed(conn net.Conn) ([]byte, error) {
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(conn, message)
	return message, err
}

// LookUp asks a DNS server for a name's IPv4 address, and waits for the answer.
func LookUp(server net.Conn, name string) error {
	query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET},
	}}).Pack()
	if err != nil {
		return err
	}
	if _, isTCP := server.(*net.TCPConn); isTCP {
		query = framed(query)
	}
	if _, err := server.Write(query); err != nil {
		return err
	}
	_, err = server.Read(make([]byte, 512))
	return err
}
