// Package testkit gives tests their real parts: Podway's binaries, other
// programs, and an API server.
package testkit

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
)

// Need is a program that a package's tests run. Needs are met before the tests
// enter the lab, since nothing can be downloaded from inside it.
type Need struct {
	key  string
	meet func(root string) (path string, err error)
}

const daemonPackage = "./daemon/podwayd"

// Podway is the product's four binaries. See Bin.
var Podway = Build("./plugins/...", daemonPackage, "./daemon/podwayctl")

// Build is main packages, of this module or from its go.mod. See Bin.
func Build(packages ...string) Need {
	return Need{"bin", func(root string) (string, error) {
		if racing {
			dir := filepath.Join(root, "bin", "race")
			others := slices.DeleteFunc(slices.Clone(packages), func(p string) bool { return p == daemonPackage })
			if err := build(root, dir, "CGO_ENABLED=0", others...); err != nil {
				return "", err
			}
			return dir, build(root, dir, "CGO_ENABLED=1", "-race", daemonPackage)
		}
		dir := filepath.Join(root, "bin", "test")
		return dir, build(root, dir, "CGO_ENABLED=0", packages...)
	}}
}

func build(root, dir, setting string, args ...string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Packages are tested side by side; a binary that is up to date is left alone.
	command := []string{dir, "env", setting, "go", "build", "-ldflags=-s -w", "-o", dir + "/"}
	_, err := output(root, "flock", append(command, args...)...)
	return err
}

// Tool is a program that scripts/tool knows. See Path.
func Tool(name string) Need {
	return Need{name, func(root string) (string, error) {
		return output(root, filepath.Join(root, "scripts", "tool"), name)
	}}
}

// Script is whatever a script of the checkout prepares, and prints the place of. See Path.
func Script(name, path string, args ...string) Need {
	return Need{name, func(root string) (string, error) { return output(root, filepath.Join(root, path), args...) }}
}

// Main is a TestMain: it meets the needs and runs the tests inside the lab.
func Main(m *testing.M, needs ...Need) {
	err := meet(needs)
	if err == nil {
		err = lab.Enter()
	}
	if err == nil {
		err = os.Setenv("GORACE", "log_path="+raceLog)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	if err := raceReports(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func variable(key string) string { return "PWTEST_" + strings.ReplaceAll(key, "-", "_") }

func meet(needs []Need) error {
	if os.Getenv(variable("root")) != "" {
		return nil
	}
	module, err := output(".", "go", "env", "GOMOD")
	if err != nil {
		return err
	}
	root := filepath.Dir(module)
	for _, need := range needs {
		path, err := need.meet(root)
		if err != nil {
			return fmt.Errorf("these tests need %s: %w", need.key, err)
		}
		if err := os.Setenv(variable(need.key), path); err != nil {
			return err
		}
	}
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	return os.Setenv(variable("root"), root)
}

func output(dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// Path returns the place of a Tool.
func Path(name string) string {
	path := os.Getenv(variable(name))
	if path == "" {
		panic("testkit.Main was not told that these tests need " + name)
	}
	return path
}

// Root returns the top of the checkout.
func Root() string { return Path("root") }

// Bin returns the place of a binary from Podway or Build.
func Bin(name string) string { return filepath.Join(Path("bin"), name) }
