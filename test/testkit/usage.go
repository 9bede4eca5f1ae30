package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/podway/podway/internal/lab"
)

// Usage is what a process takes.
type Usage struct {
	// Resident, Anonymous and Peak are in MiB. Anonymous leaves out the pages of the binary.
	Resident, Anonymous, Peak float64
	CPU                       time.Duration
	Descriptors               int
}

// UsageOf reads a process's usage from /proc.
func UsageOf(t lab.T, p *lab.Process) (u Usage) {
	t.Helper()
	dir := fmt.Sprint("/proc/", p.PID())
	status, err := os.ReadFile(dir + "/status")
	lab.Must(t, "reading a process's status", err)
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "VmRSS: %f", &u.Resident)
		_, _ = fmt.Sscanf(line, "RssAnon: %f", &u.Anonymous)
		_, _ = fmt.Sscanf(line, "VmHWM: %f", &u.Peak)
	}
	u.Resident, u.Anonymous, u.Peak = u.Resident/1024, u.Anonymous/1024, u.Peak/1024
	threads, _ := filepath.Glob(dir + "/task/*/schedstat")
	for _, path := range threads {
		var ran time.Duration
		data, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(data), &ran)
		u.CPU += ran
	}
	descriptors, _ := os.ReadDir(dir + "/fd")
	u.Descriptors = len(descriptors)
	if u.Anonymous == 0 || u.CPU == 0 {
		t.Fatalf("%s gives no usage: %+v", dir, u)
	}
	return u
}
