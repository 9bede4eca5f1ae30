package hostcheck

import (
	"fmt"
	"strings"

	"github.com/podway/podway/internal/owned"
)

// The kernel's states of a TCP socket that listens, and of a UDP socket that is bound and not connected.
var waitingState = map[string]string{"TCP": "0A", "UDP": "07"}

func (h Host) ports() (results []Result) {
	for _, port := range []struct {
		protocol string
		number   uint16
		// ours exists while the port is Podway's own.
		ours, value string
		ifTaken     Verdict
	}{
		{"UDP", h.VXLANPort, "/sys/class/net/" + owned.Tunnel, "vxlanPort", Problem},
		{"UDP", h.WireGuardPort, "/sys/class/net/" + owned.WireGuard, "encryption.port", Warning},
		{"TCP", h.HealthPort, owned.StatusSocket(owned.DataDir), "healthPort", Problem},
	} {
		result := Result{Check: fmt.Sprint(port.protocol, " port ", port.number), Verdict: OK}
		switch {
		case !h.portTaken(port.protocol, port.number):
			result.Found = "free"
		case h.exists(port.ours):
			result.Found = "Podway has it"
		default:
			result.Verdict, result.Found = port.ifTaken, "in use"
			result.Remedy = "\"ss -lnptu\" or \"ip -d link\" shows who has it. Stop that, or set the chart's value " +
				port.value + "."
		}
		results = append(results, result)
	}
	return results
}

func (h Host) portTaken(protocol string, port uint16) bool {
	for _, family := range []string{"", "6"} {
		sockets, _ := h.read("/proc/net/" + strings.ToLower(protocol) + family)
		for line := range strings.Lines(sockets) {
			// The slot, the local address, the remote address, the state, and more.
			fields := strings.Fields(line)
			if len(fields) > 3 && strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", port)) &&
				fields[3] == waitingState[protocol] {
				return true
			}
		}
	}
	return false
}
