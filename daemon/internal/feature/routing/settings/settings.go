// Package settings keeps the machine's sysctls that routing needs, and remembers
// in the data folder what each one was before.
package settings

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/owned"
)

// Settings are those of one machine. It is not safe for concurrent use.
type Settings struct {
	dir        sysctl.Dir
	recordPath string
	record     record
}

type record struct {
	Version  int               `json:"version"`
	Original map[string]string `json:"original"`
}

type setting struct{ key, value string }

// Open reads the record.
func Open(dir sysctl.Dir, dataDir string) *Settings {
	s := &Settings{dir: dir, recordPath: filepath.Join(dataDir, "sysctls.json"), record: record{Version: 1}}
	if data, err := os.ReadFile(s.recordPath); err == nil {
		_ = json.Unmarshal(data, &s.record) // a damaged record is as good as none
	}
	if s.record.Original == nil {
		s.record.Original = map[string]string{}
	}
	return s
}

// Needs is what the node's role asks of the machine's settings.
type Needs struct {
	IPv4, IPv6 bool
	Uplink     string
	// Neighbours is the number of peers on the uplink.
	Neighbours int
}

// Apply makes the settings meet the needs, and names each that it changed.
func (s *Settings) Apply(needs Needs) (changed []string, err error) {
	wanted, err := s.wanted(needs)
	for _, want := range wanted {
		if !s.dir.Differs(want.key, want.value) {
			continue
		}
		s.remember(want.key)
		written, setErr := s.dir.Set(want.key, want.value)
		if written {
			changed = append(changed, "sysctl net/"+want.key)
		}
		err = errors.Join(err, setErr)
	}
	return changed, err
}

func (s *Settings) remember(key string) {
	s.record.Original[key] = s.dir.Get(key)
	data, _ := json.Marshal(s.record)
	_, _ = atomicfile.Write(s.recordPath, data, 0o644) // a full disk must not keep forwarding off
}

// wanted lists the settings in the order in which they must be written.
func (s *Settings) wanted(needs Needs) (wanted []setting, err error) {
	if needs.IPv4 {
		wanted = append(wanted, setting{"ipv4/ip_forward", "1"})
		wanted = append(wanted, setting{"ipv4/conf/" + needs.Uplink + "/forwarding", "1"})
	}
	if needs.IPv4 && s.ReversePath(needs.Uplink).Strict {
		wanted = append(wanted, setting{"ipv4/conf/" + needs.Uplink + "/rp_filter", "2"})
	}
	if needs.IPv6 && s.dir.Get("ipv6/conf/all/forwarding") == "0" {
		var advertisements []setting
		advertisements, err = s.routerAdvertisements()
		wanted = append(wanted, advertisements...)
		wanted = append(wanted, setting{"ipv6/conf/all/forwarding", "1"})
	}
	return append(wanted, s.neighbourLimits(needs.Neighbours)...), err
}

// routerAdvertisements must precede forwarding, which otherwise drops the
// default routes learnt from routers and ignores them from then on.
func (s *Settings) routerAdvertisements() (wanted []setting, err error) {
	links, err := os.ReadDir(filepath.Join(string(s.dir), "ipv6/conf"))
	for _, link := range links {
		name := link.Name()
		if name == "all" || name == "default" || name == "lo" || owned.IsLink(name) {
			continue
		}
		if key := "ipv6/conf/" + name + "/accept_ra"; s.dir.Get(key) == "1" {
			wanted = append(wanted, setting{key, "2"})
		}
	}
	return wanted, err
}

// neighbourLimits makes room for every peer on the link. The limits are
// the machine's, and exist only in its first network namespace.
func (s *Settings) neighbourLimits(neighbours int) (wanted []setting) {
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
			if now, err := strconv.Atoi(s.dir.Get(key)); err == nil && now < limit {
				wanted = append(wanted, setting{key, strconv.Itoa(limit)})
			}
		}
	}
	return wanted
}

// ReversePath returns the filter that the firewall has to keep up once Apply has run.
func (s *Settings) ReversePath(uplink string) machine.ReversePath {
	key := "ipv4/conf/" + uplink + "/rp_filter"
	own := s.dir.Get(key)
	if original, ok := s.record.Original[key]; ok && own == "2" {
		own = original
	}
	// The kernel takes the higher of the link's value and that of "all".
	filter := max(own, s.dir.Get("ipv4/conf/all/rp_filter"))
	byMark := max(s.dir.Get("ipv4/conf/"+uplink+"/src_valid_mark"), s.dir.Get("ipv4/conf/all/src_valid_mark"))
	return machine.ReversePath{Strict: filter == "1", ByMark: byMark == "1"}
}

// Restore gives back the reverse path filters that Podway loosened.
// Forwarding stays on, since other software may have come to rely on it.
func (s *Settings) Restore() error {
	for key, value := range s.record.Original {
		if !strings.HasSuffix(key, "/rp_filter") || !filepath.IsLocal(key) {
			continue
		}
		if _, err := s.dir.Set(key, value); err != nil {
			return err // the record stays for the next try
		}
	}
	if err := os.Remove(s.recordPath); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
