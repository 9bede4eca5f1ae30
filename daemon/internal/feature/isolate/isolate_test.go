package isolate

import (
	"os"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/isolation"
	"github.com/podway/podway/internal/lab"
)

func TestMain(m *testing.M) {
	if err := lab.Enter(); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// The tests with packets, in test/isolate, meet only the attacher of the kernel that runs them.
func TestAGuardComesOnceAndGoesAsTCFilters(t *testing.T) {
	h := lab.NewHost(t, "node")
	pair := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "a"}, PeerName: "b"}
	lab.Must(t, "adding a veth", h.Netlink.LinkAdd(pair))
	veth, limited := h.Link("a").Attrs().Index, h.Link("b").Attrs().Index
	lab.Must(t, "adding a qdisc", h.Netlink.QdiscAdd(&netlink.Ingress{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: limited, Parent: netlink.HANDLE_INGRESS},
	}))
	_ = h.Do(func() error {
		wantAdded := func(when string, want bool) {
			if added, err := addGuard(tcFilter{}, veth); added != want || err != nil {
				t.Errorf("%s a guard was added: %t, with the error %v", when, added, err)
			}
		}
		wantAdded("at first", true)
		wantAdded("the second time", false)
		if err := removeGuard(tcFilter{}, veth); err != nil {
			t.Error(err)
		}
		wantAdded("after its removal", true)
		if _, err := addGuard(tcFilter{}, limited); err == nil {
			t.Error("a qdisc with no place for egress filters was taken for a guard's")
		}
		return nil
	})
}

func TestAPodWithoutASandboxIsRememberedForADay(t *testing.T) {
	now := time.Now()
	list := noteAbsences(isolation.List{{UID: "1", ContainerID: "a"}, {ContainerID: "b"}}, nil, now)
	if list = noteAbsences(list, nil, now.Add(absentFor-time.Minute)); len(list) != 1 || list[0].UID != "1" {
		t.Fatalf("within a day the list is %v", list)
	}
	if list = noteAbsences(list, nil, now.Add(absentFor+time.Minute)); len(list) != 0 {
		t.Errorf("after a day the list is %v", list)
	}
}
