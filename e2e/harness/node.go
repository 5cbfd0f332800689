package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Roles is a value of process.roles.
type Roles string

const (
	Broker     Roles = "broker"
	Controller Roles = "controller"
	Combined   Roles = "broker,controller"
)

// Node is one process with its directory. Its methods are for one goroutine.
type Node struct {
	ID     int32
	Engine Engine
	Roles  Roles
	// Host is its address, if not loopback. Wrapper is a command that runs the rest of its arguments in its own place.
	Host    string
	Wrapper []string
	// MoreDirs is how many data directories it has beside the first.
	MoreDirs int
	// OwnMetadataDir keeps the metadata log out of them.
	OwnMetadataDir bool

	// Set by New.
	Dir, BrokerAddr, ControllerAddr, HTTPAddr string

	process *exec.Cmd
	exited  chan struct{}
	frozen  bool
}

// Nodes describes nodes of one engine and role.
func Nodes(engine Engine, roles Roles, ids ...int32) []*Node {
	var nodes []*Node
	for _, id := range ids {
		nodes = append(nodes, &Node{ID: id, Engine: engine, Roles: roles})
	}
	return nodes
}

func (n *Node) IsBroker() bool     { return n.Roles != Controller }
func (n *Node) IsController() bool { return n.Roles != Broker }
func (n *Node) ConfigFile() string { return filepath.Join(n.Dir, "server.properties") }
func (n *Node) DataDir() string    { return filepath.Join(n.Dir, "data") }
func (n *Node) LogFile() string    { return filepath.Join(n.Dir, "node.log") }
func (n *Node) Pid() int           { return n.process.Process.Pid }
func (n *Node) String() string     { return fmt.Sprintf("node %d (%s %s)", n.ID, n.Engine, n.Roles) }

// DataDirs is log.dirs.
func (n *Node) DataDirs() []string {
	dirs := []string{n.DataDir()}
	for index := range n.MoreDirs {
		dirs = append(dirs, fmt.Sprint(n.DataDir(), "-", index+1))
	}
	return dirs
}

// Start launches the node and does not wait for it to serve.
func (n *Node) Start() error {
	log, err := os.OpenFile(n.LogFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	line := slices.Concat(n.Wrapper, []string{n.Engine.Program(), "serve", n.ConfigFile()})
	process := Command(context.Background(), line[0], line[1:]...)
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = process.Wait() // The outcome is in ProcessState.
		close(exited)
	}()
	n.process, n.exited, n.frozen = process, exited, false
	return nil
}

// Running reports whether the node was started, and neither stopped nor frozen since.
func (n *Node) Running() bool { return n.process != nil && !n.frozen }

// Frozen reports whether the node is between Freeze and Thaw.
func (n *Node) Frozen() bool { return n.process != nil && n.frozen }

// Crashed reports a node that ended without being told to.
func (n *Node) Crashed() error {
	select {
	case <-n.exited:
		return fmt.Errorf("%s ended by itself: %s\n%s", n, n.process.ProcessState, n.LogTail(15))
	default:
		return nil
	}
}

// Kill is kill -9.
func (n *Node) Kill() {
	if n.process != nil {
		n.signal(syscall.SIGKILL)
		<-n.exited
		n.process, n.exited = nil, nil
	}
}

// Stop asks for a controlled shutdown and waits for it.
func (n *Node) Stop() error {
	defer n.Kill()
	n.signal(syscall.SIGTERM)
	select {
	case <-n.exited:
	case <-time.After(Patience):
		return fmt.Errorf("%s ignored SIGTERM", n)
	}
	// A JVM reports the signal in its exit code even after a clean stop.
	if n.Engine == Ottla && !n.process.ProcessState.Success() {
		return fmt.Errorf("%s stopped with %s", n, n.process.ProcessState)
	}
	return nil
}

// Freeze makes the node silent with its connections open, which is how a cut cable looks to its peers.
func (n *Node) Freeze() {
	n.signal(syscall.SIGSTOP)
	n.frozen = true
}

// Thaw ends Freeze.
func (n *Node) Thaw() {
	n.signal(syscall.SIGCONT)
	n.frozen = false
}

func (n *Node) signal(signal syscall.Signal) {
	_ = n.process.Process.Signal(signal) // It fails only if the process has ended, which Crashed reports.
}

// LogTail is the end of the node's output.
func (n *Node) LogTail(lines int) string {
	log, _ := os.ReadFile(n.LogFile())
	all := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// Ask sends one request to one address, with none of a client's routing or retries.
func Ask(ctx context.Context, addr string, request kmsg.Request, options ...kgo.Opt) (kmsg.Response, error) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addr), kgo.DisableClientMetrics())...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.SeedBrokers()[0].Request(ctx, request)
}

// Get fetches a path of an Ottla node's HTTP listener. Any status but 200 is an error.
func (n *Node) Get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.HTTPAddr+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = errors.Join(err, fmt.Errorf("%s: %s: %s", path, response.Status, body))
	}
	return string(body), err
}

// Gauge reads one metric of an Ottla node.
func (n *Node) Gauge(ctx context.Context, name string) (float64, error) {
	metrics, err := n.Get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(metrics) {
		if value, found := strings.CutPrefix(line, name+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", n, name)
}
