package demo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/term"
)

// explore runs a shell inside the lab.
func (d *demo) explore() error {
	first := d.site.Nodes[0]
	fmt.Fprintf(os.Stderr, `
The lab is open, and ends when this shell does. Try:

  ip netns list
  ip netns exec %[1]s ip route
  ip netns exec %[2]s ping %[3]s
  podwayctl peers --data-dir %[4]s
  $EDITOR %[5]s

`, first.Name, d.pods[0].Name, d.pods[2].Addrs[0], first.DataDir, d.file)
	shell := exec.Command(cmp.Or(os.Getenv("SHELL"), "/bin/sh"))
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	shell.Env = append(os.Environ(), "PATH="+filepath.Dir(d.podwayd)+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
	if term.IsTerminal(0) {
		// With the terminal to itself, Ctrl-C ends a command and not the lab.
		shell.SysProcAttr = &syscall.SysProcAttr{Foreground: true}
	}
	var exit *exec.ExitError
	if err := shell.Run(); err != nil && !errors.As(err, &exit) {
		return fmt.Errorf("starting a shell: %w", err)
	}
	return nil
}
