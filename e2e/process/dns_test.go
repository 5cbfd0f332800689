package process

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "ottla.dev/e2e/harness"
)

func TestAClusterStartsWithSlowDNSAndFailsOverWithoutDNS(t *testing.T) {
	t.Parallel()
	library, outageFile := filepath.Join(t.TempDir(), "slow_dns.so"), filepath.Join(t.TempDir(), "outage")
	_, err := Run("", "cc", "-shared", "-fPIC", "-o", library, "testdata/slow_dns.c", "-ldl")
	must(t, err)
	spec := Spec{Nodes: append(Nodes(Ottla, Controller, 101, 102, 103), Nodes(Ottla, Broker, 1)...)}
	for _, node := range spec.Nodes {
		node.Wrapper = []string{"env", "LD_PRELOAD=" + library, "DNS_OUTAGE_FILE=" + outageFile}
	}
	for _, node := range spec.Nodes[:3] {
		node.Host = fmt.Sprintf("node-%d.test", node.ID)
	}
	r := format(t, spec)
	// Only the nodes resolve those names.
	for _, node := range r.Controllers() {
		node.ControllerAddr = strings.Replace(node.ControllerAddr, node.Host, "127.0.0.1", 1)
	}
	must(t, r.Start())
	r.createTopic("before", 1, nil)

	must(t, os.WriteFile(outageFile, nil, 0o600))
	r.activeController().Kill()
	r.createTopic("after", 1, nil)
	r.write("after", "stored")
}
