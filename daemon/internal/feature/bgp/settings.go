package bgp

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// asn is an AS number, and 0 for none.
type asn uint32

func (a asn) String() string { return strconv.FormatUint(uint64(a), 10) }
func (asn) Type() string     { return "ASN" }

func (a *asn) Set(text string) error {
	const asTrans = 23456 // stands in for a number that takes four bytes
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || n == 0 || n == asTrans {
		return fmt.Errorf("%.80q is not an AS number, such as 64512", text)
	}
	*a = asn(n)
	return nil
}

// peer is a router.
type peer struct {
	Addr netip.Addr `json:"address"`
	ASN  asn        `json:"asn"`
}

func (p peer) String() string { return fmt.Sprintf("%s=%s", p.Addr, p.ASN) }

// peers is a repeatable flag. A value may hold several, split by commas.
type peers []peer

func (p peers) String() string { return strings.Trim(fmt.Sprint([]peer(p)), "[]") }
func (peers) Type() string     { return "ADDRESS=ASN" }

func (p *peers) Set(text string) error {
	for entry := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		address, number, found := strings.Cut(entry, "=")
		if !found {
			return fmt.Errorf("%.80q is not ADDRESS=ASN, such as 192.168.1.1=64512", entry)
		}
		addr, err := parseRouter(address)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(*p, func(other peer) bool { return other.Addr == addr }) {
			return fmt.Errorf("%s is named twice", addr)
		}
		one := peer{Addr: addr}
		if err := one.ASN.Set(number); err != nil {
			return err
		}
		*p = append(*p, one)
	}
	return nil
}

// parseRouter also takes a link-local IPv6 address with its link, such as fe80::1%eth0.
func parseRouter(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !addr.Is6() || !addr.IsLinkLocalUnicast() {
		return cluster.ParseAddr(text)
	}
	if addr.Zone() == "" {
		return addr, fmt.Errorf("%s is link-local, so it needs its link, as in %[1]s%%eth0", addr)
	}
	return addr, nil
}

// communities is a repeatable flag of RFC 1997's communities.
type communities []uint32

func (c communities) String() string { return strings.Trim(fmt.Sprint([]uint32(c)), "[]") }
func (communities) Type() string     { return "N:N" }

func (c *communities) Set(text string) error {
	const noExport, noAdvertise, most = 0xffffff01, 0xffffff02, 64
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		highText, lowText, _ := strings.Cut(entry, ":")
		high, highErr := strconv.ParseUint(highText, 10, 16)
		low, lowErr := strconv.ParseUint(lowText, 10, 16)
		switch {
		case entry == "":
		case len(*c) == most:
			return fmt.Errorf("there may be at most %d", most)
		case entry == "no-export":
			*c = append(*c, noExport)
		case entry == "no-advertise":
			*c = append(*c, noAdvertise)
		case highErr != nil || lowErr != nil:
			return fmt.Errorf("%.80q is not two numbers up to 65535, such as 64512:100, no-export or no-advertise",
				entry)
		default:
			*c = append(*c, uint32(high<<16|low))
		}
	}
	return nil
}

// readPassword returns a peer's password from a file, where a line is ADDRESS=PASSWORD, or a password for all others.
// No error quotes the file.
func readPassword(path string, addr netip.Addr) (password string, err error) {
	if path == "" {
		return "", nil
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return "", fmt.Errorf("reading --bgp-password-file: %w", err)
	}
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		before, after, found := strings.Cut(line, "=")
		named, parseErr := netip.ParseAddr(strings.TrimSpace(before))
		if found && parseErr == nil && (named == addr || named == addr.WithZone("")) {
			password = strings.TrimSpace(after)
			break
		}
		if (!found || parseErr != nil) && password == "" {
			password = line
		}
	}
	if len(password) > unix.TCP_MD5SIG_MAXKEYLEN {
		return "", fmt.Errorf("the password in %s is longer than %d bytes", path, unix.TCP_MD5SIG_MAXKEYLEN)
	}
	return password, nil
}
