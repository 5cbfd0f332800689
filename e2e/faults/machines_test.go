// Package faults puts real processes through partitions, power cuts and overload. It needs root, and namespaces of its
// own for the network and the mounts, which `make test-faults` gives it.
package faults

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "ottla.dev/e2e/harness"
)

func TestMain(m *testing.M) {
	if interfaces, _ := net.Interfaces(); os.Geteuid() != 0 || anyIsUp(interfaces) {
		fmt.Println("skipped: these tests run as root in a new network namespace; see `make test-faults`")
		return
	}
	for _, line := range []string{
		"ip link set lo up", "ip link add lan type bridge", "ip address add 10.77.0.254/24 dev lan", "ip link set lan up",
		"mkdir -p /run/netns", "mount -t tmpfs netns /run/netns",
	} {
		if err := shell("%s", line); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
	m.Run()
}

func anyIsUp(interfaces []net.Interface) bool {
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 {
			return true
		}
	}
	return false
}

// shell runs a command whose words have no spaces in them.
func shell(format string, args ...any) error {
	words := strings.Fields(fmt.Sprintf(format, args...))
	_, err := Run("", words[0], words[1:]...)
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// machine is a node with a network namespace and an XFS volume of its own.
type machine struct {
	*Node
	t                 *testing.T
	name, image, data string
}

var machinesMade int

func newMachine(t *testing.T, dir string, node *Node, volumeBytes int64) *machine {
	machinesMade++
	home := filepath.Join(dir, fmt.Sprint("node-", node.ID))
	m := &machine{node, t, fmt.Sprint("m", machinesMade), filepath.Join(home, "volume"), filepath.Join(home, "data")}
	node.Host, node.Wrapper = fmt.Sprint("10.77.0.", machinesMade), []string{"nsenter", "--net=/run/netns/" + m.name}
	m.do("ip netns add %s", m.name)
	m.do("ip link add %s master lan up type veth peer name eth0 netns %[1]s", m.name)
	m.do("ip -n %s address add %s/24 dev eth0", m.name, node.Host)
	m.do("ip -n %s link set eth0 up", m.name)
	m.do("ip -n %s link set lo up", m.name)
	m.do("mkdir -p %s", m.data)
	m.do("truncate -s %d %s", volumeBytes, m.image)
	m.do("mkfs.xfs -q %s", m.image)
	m.mount()
	t.Cleanup(func() { m.do("umount --lazy %s", m.data) })
	return m
}

func (m *machine) do(format string, args ...any) {
	m.t.Helper()
	must(m.t, shell(format, args...))
}

func (m *machine) mount() { m.do("mount -o loop %s %s", m.image, m.data) }

// cutOffFrom drops what it sends to other in silence, by addressing it to nobody.
func (m *machine) cutOffFrom(other *machine) {
	m.do("ip -n %s neighbour replace %s lladdr 02:00:00:00:00:00 dev eth0 nud permanent", m.name, other.Host)
}

func (m *machine) reconnect() { m.do("ip -n %s neighbour flush dev eth0 nud permanent", m.name) }

// cutPower drops all that the machines have not synced, at the same moment.
func cutPower(machines ...*machine) {
	for _, m := range machines {
		if m.Running() {
			m.Freeze()
		}
	}
	for _, m := range machines {
		// Without -f, so that XFS does not flush its log first.
		m.do("xfs_io -x -c shutdown %s", m.data)
	}
	for _, m := range machines {
		m.Kill()
		m.do("umount %s", m.data)
		m.mount()
	}
}

// boot starts a cluster with each node on a machine.
func boot(t *testing.T, spec Spec, volumeBytes int64) (*Cluster, []*machine) {
	dir := t.TempDir()
	var machines []*machine
	for _, node := range spec.Nodes {
		machines = append(machines, newMachine(t, dir, node, volumeBytes))
	}
	cluster, err := New(dir, spec)
	must(t, err)
	t.Cleanup(func() {
		if err := cluster.Crashed(); err != nil {
			t.Error(err)
		}
		cluster.Kill()
		for _, node := range cluster.Nodes {
			if t.Failed() {
				t.Logf("%s:\n%s", node, node.LogTail(40))
			}
		}
	})
	must(t, cluster.Start())
	return cluster, machines
}
