package plan

// Encryption is the value of --encryption.
type Encryption string

// The steps from no encryption to full encryption.
const (
	EncryptionOff Encryption = "off"
	// EncryptionPermissive accepts pod traffic in clear too, and encrypts to each peer that probes have reached so.
	EncryptionPermissive Encryption = "permissive"
	// EncryptionStrict lets no pod traffic pass in clear.
	EncryptionStrict Encryption = "wireguard"
)

// UsesWireGuard reports whether the node has the device.
func (s Settings) UsesWireGuard() bool {
	return s.Encryption == EncryptionPermissive || s.Encryption == EncryptionStrict
}

// OnlyEncrypted reports whether pod traffic in clear is dropped.
func (s Settings) OnlyEncrypted() bool { return s.Encryption == EncryptionStrict }

// OnlyEncrypted reports whether the peer has announced that it drops pod traffic in clear.
// A cluster file cannot tell, since its keys stay as they are while a node changes its step.
func (p *Peer) OnlyEncrypted() bool {
	return p.PublicKey() != "" && !p.Node.Announcement.AcceptsClear && !p.Node.FromFile
}

// preferEncryption moves a range from its path in clear to WireGuard, if that is known to work or is the only way.
func (in *Input) preferEncryption(l *Local, p *Peer, r *Range) {
	if in.Encryption != EncryptionPermissive || p.PublicKey() == "" {
		return
	}
	_, covered := RangeOfFamily(l.Covered, r.Prefix.Addr().Is6())
	r.ProbeEncrypted = covered && r.Routed
	switch {
	case r.ProbeEncrypted && in.ProvenEncrypted[r.Prefix]:
		r.Reason = EncryptedProbesPass
	case p.OnlyEncrypted():
		r.Reason = PeerOnlyEncrypted
	}
}
