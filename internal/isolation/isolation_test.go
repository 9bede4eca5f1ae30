package isolation

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/netconf"
)

// The list has a copy in /run, so the tests need the lab's own.
func TestMain(m *testing.M) {
	if err := lab.Enter(); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var web = Entry{Namespace: "shop", Name: "web", UID: "1", ContainerID: "first"}

func TestAnEntryCoversEverySandboxOfItsPodAndNoOtherPod(t *testing.T) {
	withoutUID := Entry{Namespace: "shop", Name: "web", ContainerID: "first"}
	for _, test := range []struct {
		entry            Entry
		uid, containerID string
		want             bool
	}{
		{web, "1", "second", true}, {web, "2", "second", false},
		{web, "", "first", true}, // a record that was rebuilt from the kernel may lack the UID
		{withoutUID, "", "first", true}, {withoutUID, "", "second", false},
	} {
		pod := netconf.Pod{Namespace: "shop", Name: "web", UID: test.uid}
		if got := test.entry.Covers(pod, test.containerID); got != test.want {
			t.Errorf("%+v covers the sandbox %s of UID %q: %t", test.entry, test.containerID, test.uid, got)
		}
	}
}

func TestTheListHoldsUntilARebootIfTheDataFolderTakesNoFile(t *testing.T) {
	dataDir := t.TempDir()
	// A folder that is not empty cannot make way for the temporary file.
	lab.Must(t, "blocking the file", os.MkdirAll(filepath.Join(dataDir, "."+fileName+".new", "full"), 0o700))
	if err := Write(dataDir, List{web}); !errors.Is(err, ErrNotDurable) {
		t.Errorf("writing ends with %v", err)
	}
	if list, err := Read(dataDir); err != nil || len(list) != 1 {
		t.Errorf("the list is %v, with the error %v", list, err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	dataDir := t.TempDir()
	lab.Must(t, "writing", os.WriteFile(Paths(dataDir)[1], []byte(`{"version": 2, "pods": {}}`), 0o600))
	if _, err := Read(dataDir); err == nil || !strings.Contains(err.Error(), "newer Podway") {
		t.Errorf("reading ends with %v", err)
	}
}
