package owned

import "path/filepath"

// DaemonLock is the file that a running daemon holds with flock.
func DaemonLock(dataDir string) string { return filepath.Join(RunDir(dataDir), "podwayd.lock") }
