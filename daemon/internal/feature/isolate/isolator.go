package isolate

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/isolation"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// absentFor is how long an isolated pod that has no sandbox is remembered. The node cannot tell
// whether the pod has ended or its sandbox will start again. No other pod has its UID.
const absentFor = 24 * time.Hour

// Isolator changes the list of isolated pods, and makes the kernel match it. It works in
// podwayctl as in the daemon, and a lock lets one of them work at a time.
type Isolator struct {
	dataDir string
	store   *attachment.Store
	table   *nft.Writer
}

// NewIsolator touches nothing.
func NewIsolator(dataDir string) *Isolator {
	return &Isolator{dataDir, attachment.Open(dataDir), nft.NewWriter(owned.IsolateTable)}
}

// Close releases what the process holds, and leaves the pods isolated.
func (i *Isolator) Close() { i.table.Close() }

// outcome is what the kernel holds after a change.
type outcome struct {
	pods      []status.CutOff
	sandboxes []sandbox
	// records are all attachments of the node. They are read only while a pod is isolated.
	records []attachment.Record
	// listed says that the list has an entry, and wrote that the kernel had to be changed.
	listed, wrote bool
}

// Isolate cuts a pod off. It changes nothing for a pod that is isolated already.
func (i *Isolator) Isolate(pod status.Ref) (status.CutOff, error) {
	result, err := i.change(true, func(list isolation.List) (isolation.List, error) {
		sandboxes, err := i.sandboxesNamed(pod)
		if err == nil && len(sandboxes) == 0 {
			err = noSuchPod(pod)
		}
		for _, s := range sandboxes {
			if !list.Covers(s.Pod, s.ContainerID) {
				list = append(list, isolation.Entry{
					Namespace: pod.Namespace, Name: pod.Name, UID: s.Pod.UID, ContainerID: s.ContainerID,
					Since: time.Now().UTC().Truncate(time.Second),
				})
			}
		}
		return list, err
	})
	if err != nil {
		return status.CutOff{}, err
	}
	for _, cutOff := range slices.Backward(result.pods) {
		if cutOff.Pod == pod {
			return cutOff, nil
		}
	}
	return status.CutOff{}, noSuchPod(pod) // it has just ended
}

func noSuchPod(pod status.Ref) error {
	return fmt.Errorf(`the node has no pod %s on Podway's network; "podwayctl leases" lists those that it has`, pod)
}

// Undo ends a pod's isolation, and reports whether it was on the list.
func (i *Isolator) Undo(pod status.Ref) (wasIsolated bool, err error) {
	_, err = i.change(true, func(list isolation.List) (isolation.List, error) {
		named := func(e isolation.Entry) bool { return e.Namespace == pod.Namespace && e.Name == pod.Name }
		wasIsolated = slices.ContainsFunc(list, named)
		sandboxes, err := i.sandboxesNamed(pod)
		if err != nil {
			return nil, err
		}
		if len(sandboxes) == 0 && !wasIsolated {
			return nil, noSuchPod(pod)
		}
		for _, s := range sandboxes {
			if err := removeGuard(kernelsAttacher(), s.index); err != nil {
				return nil, fmt.Errorf("the pod %s stays isolated: %w", pod, err)
			}
		}
		return slices.DeleteFunc(list, named), nil
	})
	return wasIsolated, err
}

func (i *Isolator) sandboxesNamed(pod status.Ref) ([]sandbox, error) {
	records, err := attachments(i.store)
	if err != nil {
		return nil, err
	}
	return sandboxesOf(records, func(r attachment.Record) bool {
		return r.Pod.Namespace == pod.Namespace && r.Pod.Name == pod.Name
	})
}

// sync makes the kernel match the list. With full it also looks for flows on the fast path.
func (i *Isolator) sync(full bool) (outcome, error) {
	return i.change(full, func(list isolation.List) (isolation.List, error) { return list, nil })
}

func (i *Isolator) change(full bool, edit func(isolation.List) (isolation.List, error)) (outcome, error) {
	unlock, err := i.lock()
	if err != nil {
		return outcome{}, err
	}
	defer unlock()

	list, err := isolation.Read(i.dataDir)
	if err != nil {
		return outcome{}, err
	}
	list, err = edit(list)
	if err != nil {
		return outcome{}, err
	}
	// The list is stored before the sandboxes are listed, and ADD reads the list after it has made
	// its sandbox. So one of the two sees the other.
	if err := isolation.Write(i.dataDir, list); err != nil && !errors.Is(err, isolation.ErrNotDurable) {
		return outcome{}, err
	}
	return i.apply(list, full)
}

// lock holds the run folder itself, so that it needs no file.
func (i *Isolator) lock() (unlock func(), err error) {
	folder, err := os.Open(owned.RunDir(i.dataDir))
	if err != nil {
		return nil, fmt.Errorf("%w; run this on a node, as root and with the daemon's --data-dir", err)
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil {
		_ = folder.Close()
		return nil, fmt.Errorf("locking %s: %w", folder.Name(), err)
	}
	return func() { _ = folder.Close() }, nil
}

func (i *Isolator) apply(list isolation.List, full bool) (result outcome, err error) {
	if len(list) > 0 {
		result.records, err = attachments(i.store)
		if err != nil {
			return result, err
		}
	}
	covered := func(r attachment.Record) bool { return list.Covers(r.Pod, r.ContainerID) }
	result.sandboxes, err = sandboxesOf(result.records, covered)
	if err != nil {
		return result, err
	}

	// Each of the two barriers is raised whatever becomes of the other.
	var tableErr error
	result.wrote, tableErr = i.writeTable(result.sandboxes)
	guardErrs := map[string]error{}
	for _, s := range result.sandboxes {
		added, err := addGuard(kernelsAttacher(), s.index)
		result.wrote = result.wrote || added
		guardErrs[s.HostLink] = err
	}
	var flowsErr error
	if len(result.sandboxes) > 0 && (result.wrote || full) {
		flowsErr = leaveFastPath(result.sandboxes)
	}

	list = noteAbsences(list, result.sandboxes, time.Now().UTC())
	storeErr := isolation.Write(i.dataDir, list)
	result.listed, result.pods = len(list) > 0, describe(list, result.sandboxes, guardErrs, storeErr)
	return result, errors.Join(tableErr, flowsErr)
}

func (i *Isolator) writeTable(sandboxes []sandbox) (wrote bool, err error) {
	if len(sandboxes) == 0 {
		return i.table.Delete()
	}
	i.table.Forget() // another process may have written it
	wrote, err = i.table.Apply(table(sandboxes, true))
	if err != nil { // a kernel that cannot log must isolate all the same
		return i.table.Apply(table(sandboxes, false))
	}
	return wrote, nil
}

// leaveFastPath deletes the conntrack entries by which the fast path would still deliver to the pods,
// past both barriers. No flow returns to it, since that takes a forwarded packet in each direction.
func leaveFastPath(sandboxes []sandbox) error {
	flows, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer flows.Close()
	err = flows.Delete(func(flow conntrack.Flow) bool {
		return flow.Mark&owned.ConnMarkGrant != 0 && slices.ContainsFunc(sandboxes, func(s sandbox) bool {
			return slices.Contains(s.Addrs, flow.Original.Source.Addr()) ||
				slices.Contains(s.Addrs, flow.Reply.Source.Addr())
		})
	})
	if err != nil {
		return fmt.Errorf("open connections may still deliver to an isolated pod on the fast path: %w", err)
	}
	return nil
}

// noteAbsences records which pods have no sandbox, and leaves out those that can have none again.
func noteAbsences(list isolation.List, sandboxes []sandbox, now time.Time) (kept isolation.List) {
	for _, entry := range list {
		switch {
		case slices.ContainsFunc(sandboxes, func(s sandbox) bool { return entry.Covers(s.Pod, s.ContainerID) }):
			entry.AbsentSince = time.Time{}
		case entry.UID == "":
			continue
		case entry.AbsentSince.IsZero():
			entry.AbsentSince = now
		case now.Sub(entry.AbsentSince) > absentFor:
			continue
		}
		kept = append(kept, entry)
	}
	return kept
}

// describe returns the pods that have a sandbox. guardErrs are by link.
func describe(list isolation.List, sandboxes []sandbox, guardErrs map[string]error, storeErr error) []status.CutOff {
	var pods []status.CutOff
	for _, entry := range list {
		pod := status.CutOff{
			Pod: status.Ref{Namespace: entry.Namespace, Name: entry.Name}, UID: entry.UID, Since: entry.Since,
		}
		for _, s := range sandboxes {
			if !entry.Covers(s.Pod, s.ContainerID) {
				continue
			}
			pod.Addresses = append(pod.Addresses, s.Addrs...)
			if err := guardErrs[s.HostLink]; err != nil {
				pod.Weaknesses = append(pod.Weaknesses,
					"a flush of the nftables ruleset would lift it until podwayd writes the rules again: "+err.Error())
			}
		}
		if storeErr != nil {
			pod.Weaknesses = append(pod.Weaknesses, storeErr.Error())
		}
		if len(pod.Addresses) > 0 {
			pods = append(pods, pod)
		}
	}
	return pods
}
