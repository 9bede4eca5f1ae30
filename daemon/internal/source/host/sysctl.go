package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/podway/podway/internal/atomicfile"
)

// Sysctls changes settings under /proc/sys/net, and remembers in the data
// folder what each one was before.
type Sysctls struct {
	dir, recordPath string
	record          sysctlRecord
	changed         []string
}

type sysctlRecord struct {
	Version  int               `json:"version"`
	Original map[string]string `json:"original"`
}

// OpenSysctls returns the settings under dir, which is /proc/sys/net or a mount of it.
func OpenSysctls(dir, dataDir string) *Sysctls {
	s := &Sysctls{dir: dir, recordPath: filepath.Join(dataDir, "sysctls.json"), record: sysctlRecord{Version: 1}}
	if data, err := os.ReadFile(s.recordPath); err == nil {
		_ = json.Unmarshal(data, &s.record) // a damaged record is as good as none
	}
	if s.record.Original == nil {
		s.record.Original = map[string]string{}
	}
	return s
}

// Get returns a setting such as "ipv4/ip_forward", or "" if there is none.
func (s *Sysctls) Get(key string) string {
	data, _ := os.ReadFile(filepath.Join(s.dir, key))
	return strings.TrimSpace(string(data))
}

// SetOwn writes a setting of one of Podway's own links, if it exists and differs.
func (s *Sysctls) SetOwn(key, value string) error {
	if old := s.Get(key); old == "" || old == value {
		return nil
	}
	if err := os.WriteFile(filepath.Join(s.dir, key), []byte(value), 0); err != nil {
		return fmt.Errorf("setting net/%s to %s (in a pod, mount the host's /proc/sys/net at --sysctl-dir): %w",
			key, value, err)
	}
	s.changed = append(s.changed, "sysctl net/"+key)
	return nil
}

// set is SetOwn for a setting of the machine's.
func (s *Sysctls) set(key, value string) error {
	old := s.Get(key)
	if old == "" || old == value {
		return nil
	}
	s.record.Original[key] = old
	data, _ := json.Marshal(s.record)
	// A full disk must not keep forwarding off.
	_, _ = atomicfile.Write(s.recordPath, data, 0o644)
	return s.SetOwn(key, value)
}

// Needs is what the node's role asks of the machine's settings.
type Needs struct {
	IPv4, IPv6 bool
	Underlay   string
	// Neighbours is the number of peers on the underlay's link.
	Neighbours int
}

// ReversePath is how the machine filtered sources before Podway loosened that.
type ReversePath struct {
	Strict bool
	// ByMark says that the check takes a packet's mark into account.
	ByMark bool
}

// ReversePath returns what the firewall has to keep up once Apply has run.
func (s *Sysctls) ReversePath(underlay string) ReversePath {
	key := "ipv4/conf/" + underlay + "/rp_filter"
	own := s.Get(key)
	if original, ok := s.record.Original[key]; ok && own == "2" {
		own = original
	}
	return ReversePath{
		Strict: max(own, s.Get("ipv4/conf/all/rp_filter")) == "1", // the kernel takes the higher
		ByMark: max(s.Get("ipv4/conf/"+underlay+"/src_valid_mark"), s.Get("ipv4/conf/all/src_valid_mark")) == "1",
	}
}

// Apply makes the settings meet the needs, and names each that changed since the last call.
func (s *Sysctls) Apply(needs Needs) (changed []string, err error) {
	if needs.IPv4 {
		err = errors.Join(s.set("ipv4/ip_forward", "1"), s.set("ipv4/conf/"+needs.Underlay+"/forwarding", "1"))
		if s.ReversePath(needs.Underlay).Strict {
			err = errors.Join(err, s.set("ipv4/conf/"+needs.Underlay+"/rp_filter", "2"))
		}
	}
	if needs.IPv6 && s.Get("ipv6/conf/all/forwarding") == "0" {
		err = errors.Join(err, s.keepRouterAdvertisements(), s.set("ipv6/conf/all/forwarding", "1"))
	}
	err = errors.Join(err, s.growNeighbourTables(needs.Neighbours))
	changed, s.changed = s.changed, nil
	return changed, err
}

// keepRouterAdvertisements must precede forwarding, which otherwise drops the
// default routes learnt from routers and ignores them from then on.
func (s *Sysctls) keepRouterAdvertisements() error {
	links, err := os.ReadDir(filepath.Join(s.dir, "ipv6/conf"))
	for _, link := range links {
		name := link.Name()
		if key := "ipv6/conf/" + name + "/accept_ra"; name != "all" && name != "default" && name != "lo" &&
			!IsOwn(name) && s.Get(key) == "1" {
			err = errors.Join(err, s.set(key, "2"))
		}
	}
	return err
}

// growNeighbourTables makes room for every peer on the link. The limits are
// the machine's, and exist only in its first network namespace.
func (s *Sysctls) growNeighbourTables(neighbours int) (err error) {
	const fitsDefault = 256
	if neighbours <= fitsDefault {
		return nil
	}
	room := 1024
	for room < 2*neighbours {
		room *= 2
	}
	for _, family := range []string{"ipv4", "ipv6"} {
		for name, limit := range map[string]int{"gc_thresh2": room, "gc_thresh3": 2 * room} {
			key := family + "/neigh/default/" + name
			if now, parseErr := strconv.Atoi(s.Get(key)); parseErr == nil && now < limit {
				err = errors.Join(err, s.set(key, strconv.Itoa(limit)))
			}
		}
	}
	return err
}

// RestoreFilters gives back reverse path filters that Podway loosened.
// Forwarding stays on, since other software may have come to rely on it.
func (s *Sysctls) RestoreFilters() (err error) {
	for key, value := range s.record.Original {
		if strings.HasSuffix(key, "/rp_filter") && filepath.IsLocal(key) {
			err = errors.Join(err, s.SetOwn(key, value))
		}
	}
	if err != nil {
		return err // the record stays for the next try
	}
	if err := os.Remove(s.recordPath); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
