// Command rawsctp stands in front of agnhost in the image of upstream's ClusterNetworkPolicy suite, whose pods do
// not start on a kernel without SCTP sockets. There it plays agnhost's two SCTP commands on raw sockets, with the
// first two packets of an association. Every other command, and all on a kernel with SCTP, goes to agnhost.
package main

import (
	"flag"
	"log"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	_, err := os.Stat("/proc/net/sctp")
	kernelLacksIt := err != nil
	switch {
	case kernelLacksIt && slices.Equal(os.Args[1:], []string{"porter"}):
		serve(servedPorts())
	case kernelLacksIt && slices.Contains(os.Args, "--protocol=sctp"):
		flags := flag.NewFlagSet("connect", flag.ExitOnError)
		timeout := flags.Duration("timeout", time.Minute, "")
		flags.String("protocol", "", "")
		_ = flags.Parse(os.Args[2:]) // it exits on an error
		connect(netip.MustParseAddrPort(flags.Arg(0)), *timeout)
	default:
		log.Fatal(syscall.Exec("/bin/agnhost", os.Args, os.Environ()))
	}
}

// servedPorts reads the variables that tell agnhost's porter where to listen.
func servedPorts() (ports []uint16) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if port, err := strconv.ParseUint(strings.TrimPrefix(name, "SERVE_SCTP_PORT_"), 10, 16); err == nil {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}

func open(network string) *net.IPConn {
	conn, err := net.ListenIP(network+":132", nil)
	if err != nil {
		log.Fatal(err)
	}
	return conn
}

func serve(ports []uint16) {
	go answer(open("ip6"), ports)
	answer(open("ip4"), ports)
}

func answer(conn *net.IPConn, ports []uint16) {
	for {
		got, client, err := receive(conn)
		if err != nil {
			log.Fatal(err)
		}
		if got.chunk == chunkInit && slices.Contains(ports, got.to) {
			reply := packet{from: got.to, to: got.from, peerTag: got.ownTag, chunk: chunkInitAck, ownTag: newTag()}
			_, _ = conn.WriteToIP(reply.bytes(), client) // the client reports a reply that is lost
		}
	}
}

// connect reports as agnhost does: by nothing, or by the word TIMEOUT.
func connect(to netip.AddrPort, timeout time.Duration) {
	network := "ip6"
	if to.Addr().Is4() {
		network = "ip4"
	}
	conn := open(network)
	_ = conn.SetDeadline(time.Now().Add(timeout)) // an open socket takes any deadline
	sent := packet{from: newPort(), to: to.Port(), chunk: chunkInit, ownTag: newTag()}
	if _, err := conn.WriteToIP(sent.bytes(), &net.IPAddr{IP: to.Addr().AsSlice()}); err != nil {
		log.Fatal(err)
	}
	for {
		got, _, err := receive(conn)
		switch {
		case os.IsTimeout(err):
			log.Fatal("TIMEOUT")
		case err != nil:
			log.Fatal(err)
		case got.chunk == chunkInitAck && got.peerTag == sent.ownTag:
			return
		}
	}
}
