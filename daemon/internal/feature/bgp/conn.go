package bgp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	codec "github.com/osrg/gobgp/v4/pkg/packet/bgp"
	"golang.org/x/sys/unix"
)

const (
	dialTimeout = 3 * time.Second
	// openTimeout is for routers that wait a moment before their OPEN.
	openTimeout = 15 * time.Second
	// restartTime is how long, in seconds, a router keeps the routes of a daemon that has stopped. A router
	// cannot tell that from a reboot, so it is also how long a rebooting node draws traffic.
	restartTime = 30
	// hopLimit is the highest, which a router with TTL security (RFC 5082) demands, and any other accepts.
	hopLimit = 255
)

// terms is all that a session is opened with. A change takes a new session.
type terms struct {
	Peer     peer          `json:"peer"`
	Own      asn           `json:"asn"`
	ID       netip.Addr    `json:"id"`
	Hold     time.Duration `json:"holdTime"`
	Graceful bool          `json:"graceful"`
}

// conn is an established session.
type conn struct {
	terms
	tcp    *net.TCPConn
	reader *bufio.Reader
	// The router's OPEN has settled these, and Hold.
	families map[codec.Family]bool
	wideASNs bool
	// hops were found for host.
	hops nextHops
	host *host
}

// establish dials a router, and exchanges OPEN and the first KEEPALIVE.
func establish(ctx context.Context, t terms, password string) (*conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			err = errors.Join(setHopLimit(int(fd), t.Peer.Addr), setPassword(int(fd), t.Peer.Addr, password))
		})
		return errors.Join(controlErr, err)
	}}
	tcp, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(t.Peer.Addr, codec.BGP_PORT))
	if err != nil {
		return nil, explainDial(err, password != "")
	}
	c := &conn{terms: t, tcp: tcp, reader: bufio.NewReader(tcp), families: map[codec.Family]bool{}}
	defer context.AfterFunc(ctx, c.close)()
	if err := c.handshake(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func setHopLimit(fd int, addr netip.Addr) error {
	if addr.Is4() {
		return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TTL, hopLimit)
	}
	return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, hopLimit)
}

// setPassword turns on RFC 2385's TCP MD5 signatures.
func setPassword(fd int, addr netip.Addr, password string) error {
	if password == "" {
		return nil
	}
	signature := unix.TCPMD5Sig{Keylen: uint16(len(password))}
	copy(signature.Key[:], password)
	if storage := unsafe.Pointer(&signature.Addr); addr.Is4() {
		*(*unix.RawSockaddrInet4)(storage) = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: addr.As4()}
	} else {
		*(*unix.RawSockaddrInet6)(storage) = unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: addr.As16()}
	}
	if err := unix.SetsockoptTCPMD5Sig(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG, &signature); err != nil {
		return fmt.Errorf("the kernel refuses a TCP MD5 password: %w", err)
	}
	return nil
}

// explainDial knows that a router says nothing to a packet whose signature is wrong or missing.
func explainDial(err error, signed bool) error {
	var timeout net.Error
	var errno syscall.Errno
	switch timedOut := errors.As(err, &timeout) && timeout.Timeout(); {
	case errors.Is(err, unix.ECONNREFUSED):
		return errors.New("the connection is refused: start BGP on the router, and let this node reach its " +
			"TCP port 179")
	case timedOut && signed:
		return errors.New("the router does not answer, as with a wrong password: compare --bgp-password-file with " +
			"its setting, and see that no firewall drops TCP port 179")
	case timedOut:
		return errors.New("the router does not answer: it may want a password (--bgp-password-file), or be down, or " +
			"a firewall drops TCP port 179")
	case errors.As(err, &errno):
		return fmt.Errorf("connecting: %w", errno)
	}
	return err
}

func (c *conn) handshake() error {
	if err := c.sendOpen(); err != nil {
		return err
	}
	message, err := c.receive(openTimeout)
	if err != nil {
		return err
	}
	open, ok := message.(*codec.BGPOpen)
	if !ok {
		return errors.New("the router did not begin with OPEN")
	}
	if err := c.acceptOpen(open); err != nil {
		return err
	}
	if err := c.send(codec.NewBGPKeepAliveMessage()); err != nil {
		return err
	}
	_, err = c.receive(openTimeout)
	return err
}

func (c *conn) sendOpen() error {
	capabilities := []codec.ParameterCapabilityInterface{
		codec.NewCapMultiProtocol(codec.RF_IPv4_UC), codec.NewCapMultiProtocol(codec.RF_IPv6_UC),
		codec.NewCapFourOctetASNumber(uint32(c.Own)), codec.NewCapRouteRefresh(),
	}
	if c.Graceful {
		// The kernel forwards whether the daemon runs or not.
		capabilities = append(capabilities, codec.NewCapGracefulRestart(false, false, restartTime,
			[]*codec.CapGracefulRestartTuple{
				codec.NewCapGracefulRestartTuple(codec.RF_IPv4_UC, true),
				codec.NewCapGracefulRestartTuple(codec.RF_IPv6_UC, true),
			}))
	}
	narrow := uint16(c.Own)
	if c.Own > math.MaxUint16 {
		narrow = codec.AS_TRANS
	}
	open, err := codec.NewBGPOpenMessage(narrow, uint16(c.Hold.Seconds()), c.ID,
		[]codec.OptionParameterInterface{codec.NewOptionParameterCapability(capabilities)})
	if err != nil {
		return err
	}
	return c.send(open)
}

func (c *conn) acceptOpen(open *codec.BGPOpen) error {
	theirs, err := codec.ValidateOpenMsg(open, 0, uint32(c.Own), c.ID)
	if refusal := (*codec.MessageError)(nil); errors.As(err, &refusal) {
		c.notify(refusal.TypeCode, refusal.SubTypeCode)
	}
	if err != nil {
		return fmt.Errorf("the router's OPEN is refused: %w", err)
	}
	if asn(theirs) != c.Peer.ASN {
		c.notify(codec.BGP_ERROR_OPEN_MESSAGE_ERROR, codec.BGP_ERROR_SUB_BAD_PEER_AS)
		return fmt.Errorf("%w: the router is in AS %d, and --bgp-peer says %s", errWrongAS, theirs, c.Peer.ASN)
	}
	c.Hold = min(c.Hold, time.Duration(open.HoldTime)*time.Second)
	for _, parameter := range open.OptParams {
		if list, ok := parameter.(*codec.OptionParameterCapability); ok {
			c.noteCapabilities(list.Capability)
		}
	}
	if len(c.families) == 0 { // a router that names none speaks plain IPv4
		c.families[codec.RF_IPv4_UC] = true
	}
	if !c.wideASNs && c.Own > math.MaxUint16 {
		return fmt.Errorf("%w: the router knows no AS numbers above 65535, such as %s", errWrongAS, c.Own)
	}
	return nil
}

func (c *conn) noteCapabilities(capabilities []codec.ParameterCapabilityInterface) {
	for _, capability := range capabilities {
		switch capability := capability.(type) {
		case *codec.CapMultiProtocol:
			c.families[capability.CapValue] = true
		case *codec.CapFourOctetASNumber:
			c.wideASNs = true
		}
	}
}

// receive returns the next message, or nil for an UPDATE, which is skipped
// unread: nothing is installed, and a full table takes no memory.
func (c *conn) receive(patience time.Duration) (codec.BGPBody, error) {
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	_ = c.tcp.SetReadDeadline(deadline)
	raw := make([]byte, codec.BGP_HEADER_LENGTH)
	if _, err := io.ReadFull(c.reader, raw); err != nil {
		return nil, explainRead(err, patience)
	}
	var header codec.BGPHeader
	if err := header.DecodeFromBytes(raw); err != nil || header.Len < codec.BGP_HEADER_LENGTH {
		return nil, errors.New("the router does not speak BGP")
	}
	size := int(header.Len) - codec.BGP_HEADER_LENGTH
	if header.Type == codec.BGP_MSG_UPDATE {
		_, err := c.reader.Discard(size)
		return nil, explainRead(err, patience)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return nil, explainRead(err, patience)
	}
	switch header.Type {
	case codec.BGP_MSG_ROUTE_REFRESH: // all routes are sent again, whatever it asks for
		return &codec.BGPRouteRefresh{}, nil
	case codec.BGP_MSG_OPEN:
		open, err := decodeOpen(body)
		if err != nil {
			c.notify(codec.BGP_ERROR_OPEN_MESSAGE_ERROR, 0)
			return nil, fmt.Errorf("the router sent a malformed OPEN: %w", err)
		}
		return open, nil
	}
	message, err := codec.ParseBGPBody(&header, body)
	if refusal := (*codec.MessageError)(nil); errors.As(err, &refusal) {
		c.notify(refusal.TypeCode, refusal.SubTypeCode)
	}
	if err != nil {
		return nil, fmt.Errorf("the router sent a malformed message: %w", err)
	}
	if notice, ok := message.Body.(*codec.BGPNotification); ok {
		return nil, c.explainNotice(notice)
	}
	return message.Body, nil
}

var errWrongAS = errors.New("wrong AS")

// errSilent is the end of the hold time.
var errSilent = errors.New("the router has been silent")

// explainRead leaves out the ports, which differ from one try to the next.
func explainRead(err error, patience time.Duration) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w for %s", errSilent, patience)
	}
	return errClosed
}

// errClosed is also what a router says for a while after it has refused a session for another reason.
var errClosed = errors.New("the router has refused or closed the connection: see that it has this node's address " +
	"as a neighbour")

func (c *conn) explainNotice(n *codec.BGPNotification) error {
	if n.ErrorCode == codec.BGP_ERROR_OPEN_MESSAGE_ERROR && n.ErrorSubcode == codec.BGP_ERROR_SUB_BAD_PEER_AS {
		return fmt.Errorf("%w: the router does not expect this node in AS %s; correct --bgp-asn or the router",
			errWrongAS, c.Own)
	}
	return fmt.Errorf("the router ended it with %s", codec.NewNotificationErrorCode(n.ErrorCode, n.ErrorSubcode))
}

func (c *conn) send(message *codec.BGPMessage) error {
	data, err := message.Serialize()
	if err != nil {
		return err
	}
	_ = c.tcp.SetWriteDeadline(time.Now().Add(openTimeout))
	if _, err := c.tcp.Write(data); err != nil {
		return errClosed
	}
	return nil
}

// notify ends the session in the way that makes the router drop this node's routes.
func (c *conn) notify(code, subcode uint8) {
	_ = c.send(codec.NewBGPNotificationMessage(code, subcode, nil))
}

func (c *conn) leave() { c.notify(codec.BGP_ERROR_CEASE, codec.BGP_ERROR_SUB_PEER_DECONFIGURED) }

// close alone leaves the routes with a router that knows graceful restart.
func (c *conn) close() { _ = c.tcp.Close() }
