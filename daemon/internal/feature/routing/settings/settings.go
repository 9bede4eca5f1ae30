// Package settings keeps the machine's sysctls that routing needs, and remembers
// in the data folder what each one was before.
package settings

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

// Settings are those of one machine. It is not safe for concurrent use.
type Settings struct {
	dir  sysctl.Dir
	file statefile.File[record]
	// newer is set if the record is of a later format, and so stays as it is.
	newer  error
	record record
}

type record struct {
	Original map[string]string `json:"original"`
}

type setting struct{ key, value string }

// Open reads the record.
func Open(dir sysctl.Dir, dataDir string) *Settings {
	s := &Settings{dir: dir}
	s.file = statefile.File[record]{Path: filepath.Join(dataDir, "sysctls.json"), Version: 1, Mode: 0o644}
	if _, err := s.file.Read(&s.record); errors.Is(err, statefile.ErrNewer) { // a damaged record is as good as none
		s.newer = err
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
	// Detours says that the way back to a peer may not be the uplink, so a strict reverse path filter must be loosened.
	Detours bool
}

// Apply makes the settings meet the needs, and names each that it changed.
func (s *Settings) Apply(needs Needs) (changed []string, err error) {
	wanted, err := s.wanted(needs)
	if !needs.Detours {
		var tightenErr error
		changed, tightenErr = s.tighten(needs.Uplink)
		err = errors.Join(err, tightenErr)
	}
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

// loose is the value of rp_filter that accepts a source which any link leads to.
const loose = "2"

func filterKey(link string) string { return "ipv4/conf/" + link + "/rp_filter" }

// tighten gives the uplink back the reverse path filter that it had, if Podway has loosened that.
func (s *Settings) tighten(uplink string) (changed []string, err error) {
	key := filterKey(uplink)
	original, loosened := s.record.Original[key]
	if !loosened {
		return nil, nil
	}
	if s.dir.Get(key) == loose {
		if _, err := s.dir.Set(key, original); err != nil {
			return nil, err
		}
		changed = []string{"sysctl net/" + key}
	}
	delete(s.record.Original, key)
	s.save()
	return changed, nil
}

func (s *Settings) remember(key string) {
	s.record.Original[key] = s.dir.Get(key)
	s.save()
}

func (s *Settings) save() {
	_, _ = s.file.Write(s.record) // a full disk must not keep forwarding off
}

// wanted lists the settings in the order in which they must be written.
func (s *Settings) wanted(needs Needs) (wanted []setting, err error) {
	if needs.IPv4 {
		wanted = append(wanted, setting{"ipv4/ip_forward", "1"})
		wanted = append(wanted, setting{"ipv4/conf/" + needs.Uplink + "/forwarding", "1"})
	}
	if needs.IPv4 && needs.Detours && s.ReversePath(needs.Uplink).Strict {
		wanted = append(wanted, setting{filterKey(needs.Uplink), loose})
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
	key := filterKey(uplink)
	own := s.dir.Get(key)
	if original, ok := s.record.Original[key]; ok && own == loose {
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
	if s.newer != nil {
		return s.newer
	}
	for key, value := range s.record.Original {
		if !strings.HasSuffix(key, "/rp_filter") || !filepath.IsLocal(key) {
			continue
		}
		if _, err := s.dir.Set(key, value); err != nil {
			return err // the record stays for the next try
		}
	}
	if err := os.Remove(s.file.Path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
