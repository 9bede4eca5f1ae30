package owned

import "strings"

// IsLink reports whether a link is one of Podway's.
func IsLink(name string) bool {
	return name == Tunnel || name == WireGuard || name == EgressTunnel || IsPodLink(name)
}

// IsPodLink reports whether a link belongs to a pod's attachment.
func IsPodLink(name string) bool {
	return strings.HasPrefix(name, PodLinkPrefix) || strings.HasPrefix(name, ShaperPrefix)
}
