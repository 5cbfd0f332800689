package process

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "ottla.dev/e2e/harness"
)

// What a reader does that a page need not say: leave a server running in its terminal, once it has said where it is.
const reader = `
set -euo pipefail
((EUID != 0)) || ip link set lo up
leave_running() {
  local said=$(mktemp -p .)
  "$@" >"$said" &
  until grep -q http:// "$said"; do kill -0 $!; sleep 0.1; done
}
set -x
`

var (
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")
	// The binary under test stands in for a build, and what needs Kubernetes has tests of its own.
	elsewhere = regexp.MustCompile(`(?m)^(cargo|make|.*kubectl) .*$`)
	server    = regexp.MustCompile(`(?m)^ottla (dev|status-page)`)
)

// Types the commands of the README into one shell, and then those of the pages that go on from there.
func TestTheManualsCommands(t *testing.T) {
	script := reader
	for _, page := range []string{"README.md", "docs/cli.md", "docs/monitoring.md", "docs/runbook.md"} {
		for _, block := range shellBlock.FindAllStringSubmatch(readFile(t, "../../"+page), -1) {
			script += server.ReplaceAllString(elsewhere.ReplaceAllString(block[1], ""), "leave_running $0")
		}
	}
	mustMatch(t, script, "leave_running ottla dev", "ottla produce")

	// The commands name Kafka's usual ports, so root gives them a network of their own.
	line := []string{"bash", writeFile(t, script)}
	if os.Geteuid() == 0 {
		line = append([]string{"unshare", "--net"}, line...)
	}
	home := t.TempDir()
	log, err := os.Create(filepath.Join(home, "log"))
	must(t, err)
	defer log.Close()
	shell := Command(patient(t), line[0], line[1:]...)
	shell.Dir, shell.Stdout, shell.Stderr, shell.SysProcAttr.Setpgid = home, log, log, true
	shell.Env = append(os.Environ(), "HOME="+home, fmt.Sprintf("PATH=%s:%s", filepath.Dir(Ottla.Program()), os.Getenv("PATH")))
	must(t, shell.Start())
	err = shell.Wait()
	_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // Its servers, if it got as far as starting any.
	printed := readFile(t, log.Name())
	if err != nil || strings.Count(printed, "\nhello\n") < 2 {
		t.Fatalf("%v:\n%s", err, printed)
	}
}
