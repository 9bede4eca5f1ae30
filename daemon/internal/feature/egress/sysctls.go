package egress

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// markedLinks are those whose src_valid_mark was 0 before. The file is in the run folder, as a reboot undoes that too.
type markedLinks struct {
	Links []string `json:"links"`
}

func sourceMarkKey(link string) string { return "ipv4/conf/" + link + "/src_valid_mark" }

// checkSourcesByMark lets packets for pods pass a strict rp_filter. Its look-up of the way back meets the pod's
// routing rule, and finds the tunnel unless it sees owned.MarkEgressPass. Routing loosens the uplink's filter.
func checkSourcesByMark(result *reconcile.Result, folders feature.Folders, links []string) (err error) {
	const strict = "1"
	sysctls := folders.Sysctls
	for _, link := range links {
		filter := max(sysctls.Get("ipv4/conf/"+link+"/rp_filter"), sysctls.Get("ipv4/conf/all/rp_filter"))
		if filter != strict || !sysctls.Differs(sourceMarkKey(link), "1") {
			continue
		}
		noteErr := noteMarkedLink(folders, link)
		written, setErr := sysctls.Set(sourceMarkKey(link), "1")
		result.Note(written, "sysctl net/"+sourceMarkKey(link))
		err = errors.Join(err, noteErr, setErr)
	}
	return err
}

func noteMarkedLink(folders feature.Folders, link string) error {
	file := filesIn(folders.Data).marked
	var marked markedLinks
	_, _ = file.Read(&marked) // a damaged file is replaced, and Write refuses to replace a newer one
	if !slices.Contains(marked.Links, link) {
		marked.Links = append(marked.Links, link)
	}
	_, err := file.Write(marked)
	return err
}

// restoreSourceChecks undoes checkSourcesByMark.
func restoreSourceChecks(folders feature.Folders) (restored []string, err error) {
	file := filesIn(folders.Data).marked
	var marked markedLinks
	_, _ = file.Read(&marked) // the settings of a damaged file stay
	if len(marked.Links) == 0 {
		return nil, nil
	}
	rules, err := nlsock.Retry(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_V4) })
	if err != nil {
		return nil, fmt.Errorf("listing routing rules: %w", err)
	}
	for _, link := range marked.Links {
		ofBalancer := func(r netlink.Rule) bool { return r.Protocol == owned.ReplyProtocol && r.IifName == link }
		if slices.ContainsFunc(rules, ofBalancer) {
			continue // LoadBalancer addresses need the setting too, and undo it with that rule
		}
		written, err := folders.Sysctls.Set(sourceMarkKey(link), "0")
		if err != nil {
			return restored, err
		}
		if written {
			restored = append(restored, "sysctl net/"+sourceMarkKey(link))
		}
	}
	_, err = feature.RemoveFiles(file.Path)
	return restored, err
}
