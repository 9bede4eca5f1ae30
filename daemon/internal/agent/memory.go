package agent

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tidyAfter lets the work that follows a whole pass finish first.
const tidyAfter = time.Second

// giveMemoryBack returns a whole pass's garbage, which an idle process would keep for minutes.
func (a *agent) giveMemoryBack() {
	a.started.Do(unmapProgram)
	debug.FreeOSMemory()
}

// unmapProgram lets go of the pages of the binary. Most served the libraries'
// initialisation or the start, and are not needed again; the rest come back from the page cache.
func unmapProgram() {
	self, err := os.Executable()
	if err != nil {
		return
	}
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		var access string
		_, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access)
		// A position-independent build has relocations in its read-only data, which would be lost.
		if err == nil && strings.HasSuffix(line, " "+self+"\n") &&
			(access == "r-xp" || access == "r--p" && !relocated()) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}

func relocated() bool {
	info, ok := debug.ReadBuildInfo()
	return !ok || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-buildmode", Value: "exe"}) ||
		!slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
}
