//go:build bench

package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// meter counts the CPU time of the thread that made it. The kernel carries a
// packet over virtual links on the sender's thread, so that is the whole path.
// The thread's ordinary CPU clock would not do: some kernels leave softirqs out of it.
type meter struct{ fd int }

func newMeter() (meter, error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_TASK_CLOCK}
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return meter{}, fmt.Errorf("opening the task clock, which needs root: %w", err)
	}
	return meter{fd}, nil
}

// read adds the CPU time of processes that help to carry the packets.
func (m meter) read(helpers []int) (time.Duration, error) {
	var count [8]byte
	_, err := unix.Read(m.fd, count[:])
	total := time.Duration(binary.NativeEndian.Uint64(count[:]))
	for _, pid := range helpers {
		const schedulerClock = 2 // as clock_getcpuclockid(3) computes it
		var used unix.Timespec
		err = errors.Join(err, unix.ClockGettime(int32(^pid<<3|schedulerClock), &used))
		total += time.Duration(used.Nano())
	}
	return total, err
}

func (m meter) close() { _ = unix.Close(m.fd) }

// childrenCPU is the CPU time of the processes that have ended, such as plugins.
func childrenCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
