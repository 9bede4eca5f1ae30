package nlsock

import (
	"bytes"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzAttributes(f *testing.F) {
	f.Add([]byte(Attributes{}.AddText(1, "eth0").AddNested(2, Attributes{}.AddUint32(1, 7))))
	f.Add([]byte{3, 0, 1, 0})
	f.Add([]byte{255, 255, 1, 0, 9})
	f.Fuzz(func(t *testing.T, data []byte) {
		var again Attributes
		var values []Attributes
		for kind, value := range Attributes(data).All() {
			_, _, _ = value.Text(), value.Addr(), value.Get(kind)
			_, _, _, _ = value.Uint32(), value.BigUint16(), value.BigUint32(), value.BigUint64()
			again, values = again.Add(kind, value...), append(values, value)
		}
		for _, value := range again.All() {
			if len(values) == 0 || !bytes.Equal(value, values[0]) {
				t.Fatalf("%x was written again, and reads differently", data)
			}
			values = values[1:]
		}
		if len(values) > 0 {
			t.Fatalf("%x was written again, and lost %d attributes", data, len(values))
		}
		_ = failure(syscall.NetlinkMessage{Header: syscall.NlMsghdr{Type: unix.NLMSG_ERROR}, Data: data})
	})
}
