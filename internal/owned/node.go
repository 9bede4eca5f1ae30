package owned

// Annotations with which an operator overrides a flag for one Node.
const (
	IfaceAnnotation    = "podway.github.io/iface"
	BGPASNAnnotation   = "podway.github.io/bgp-asn"
	BGPPeersAnnotation = "podway.github.io/bgp-peers"
	MTUAnnotation      = "podway.github.io/mtu"
)

// ExtraRangesAnnotation lists a Node's pod ranges beside its podCIDRs.
const ExtraRangesAnnotation = "podway.github.io/extra-ranges"

// AddressesAnnotation asks for given addresses for a Pod or a Service.
const AddressesAnnotation = "podway.github.io/addresses"

// PodAnnotationsCapability is the key under which a runtime passes a pod's annotations to the plugin.
const PodAnnotationsCapability = "io.kubernetes.cri.pod-annotations"
