package plugin

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// runAsReader runs a script at the top of a checkout that has its binaries,
// with network and mount namespaces of its own.
func runAsReader(t *testing.T, script string) string {
	t.Helper()
	top := t.TempDir()
	for link, target := range map[string]string{"bin": testkit.Bin(""), "conf": filepath.Join(testkit.Root(), "conf")} {
		must(t, os.Symlink(target, filepath.Join(top, link)))
	}
	// The script hides /run, where top lies, so the shell finds it through its own folder.
	cmd := exec.Command("bash", "-ec", "PWD=/proc/$$/cwd\n"+script)
	cmd.Dir = top
	cmd.Env = []string{
		"PATH=" + filepath.Dir(testkit.Path("ip")) + ":" + filepath.Dir(testkit.Path("ping")) + ":" + os.Getenv("PATH"),
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	lab.Must(t, "running the script, which printed:\n"+string(out), err)
	return string(out)
}

func walkThrough(t *testing.T) (blocks []string) {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testkit.Root(), "docs", "cnitool.md"))
	must(t, err)
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(page, -1) {
		blocks = append(blocks, string(match[1]))
	}
	return blocks
}

func TestCnitoolWalkThrough(t *testing.T) {
	t.Parallel()
	script := strings.Join(walkThrough(t), "")
	wantText(t, script, "cnitool add", "cnitool check", "cnitool status", "cnitool gc", "cnitool del", "# prints: ")
	out := runAsReader(t, script)
	for _, promise := range regexp.MustCompile("# prints: (.*)").FindAllStringSubmatch(script, -1) {
		wantText(t, out, promise[1])
		_, out, _ = strings.Cut(out, promise[1])
	}
}

func TestEveryExampleWorks(t *testing.T) {
	t.Parallel()
	out := runAsReader(t, walkThrough(t)[0]+`
		for file in conf/examples/*.conflist; do
			name=$(basename "$file" .conflist)
			ip netns add "$name"
			for verb in add check del; do bin/cnitool $verb "$name" "/run/netns/$name"; done
		done`)
	wantText(t, out, "10.244.1.2/32", "10.244.2.2/32", "10.244.3.100/24")
}
