package owned

// Annotations with which an operator overrides a flag for one Node.
const (
	IfaceAnnotation = "podway.github.io/iface"
	MTUAnnotation   = "podway.github.io/mtu"
)
