package hostcheck

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/podway/podway/internal/owned"
)

func (h Host) networkManagers() (results []Result) {
	if h.exists("/run/systemd/netif/state") {
		results = append(results, h.networkd())
	}
	if h.exists("/run/NetworkManager") {
		results = append(results, h.networkManager())
	}
	if len(results) == 0 {
		return []Result{{"Network manager", OK, "neither systemd-networkd nor NetworkManager runs", ""}}
	}
	return results
}

func (h Host) networkd() Result {
	config := h.joinConfigs("/etc/systemd/networkd.conf", "systemd/networkd.conf.d")
	for _, key := range []string{"ManageForeignRoutingPolicyRules", "ManageForeignRoutes"} {
		value := "yes"
		for _, match := range regexp.MustCompile(`(?m)^\s*`+key+`\s*=\s*(\w+)`).FindAllStringSubmatch(config, -1) {
			value = strings.ToLower(match[1])
		}
		if !slices.Contains([]string{"no", "n", "false", "f", "off", "0"}, value) {
			return Result{"systemd-networkd", Warning,
				"it deletes Podway's rules or routes when it reconfigures a link",
				"podwayd puts them back, but packets are lost meanwhile. Put \"ManageForeignRoutingPolicyRules=no\" " +
					"and \"ManageForeignRoutes=no\" under [Network] in /etc/systemd/networkd.conf.d/podway.conf."}
		}
	}
	return Result{"systemd-networkd", OK, "it leaves foreign rules and routes alone", ""}
}

var ignoresPodwaysLinks = regexp.MustCompile(
	`(?m)^\s*unmanaged-devices\s*\+?=(.*[;,])?\s*(interface-name:~?` + owned.LinkPrefix + `)?\*\s*([;,]|$)`)

func (h Host) networkManager() Result {
	if ignoresPodwaysLinks.MatchString(h.joinConfigs("/etc/NetworkManager/NetworkManager.conf",
		"NetworkManager/conf.d")) {
		return Result{"NetworkManager", OK, "it leaves Podway's links alone", ""}
	}
	return Result{"NetworkManager", Warning, "it may take over Podway's links, and drop their routes",
		"Put \"unmanaged-devices+=interface-name:" + owned.LinkPrefix + "*\" under [keyfile] in " +
			"/etc/NetworkManager/conf.d/podway.conf, and reload NetworkManager."}
}

// joinConfigs returns a main file and then its drop-ins, by name. One in /etc hides one of the same name elsewhere.
func (h Host) joinConfigs(main, dropIns string) string {
	byName := map[string]string{}
	for _, file := range h.glob("/usr/lib/"+dropIns+"/*.conf", "/run/"+dropIns+"/*.conf", "/etc/"+dropIns+"/*.conf") {
		byName[path.Base(file)] = file
	}
	joined, _ := h.read(main) // a file that is missing sets nothing
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		text, _ := h.read(byName[name])
		joined += "\n" + text
	}
	return joined
}
