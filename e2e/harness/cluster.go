package harness

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Settings are lines of server.properties, or a topic's config.
type Settings map[string]string

// Spec describes a cluster.
type Spec struct {
	Nodes []*Node
	// Settings go to every node.
	Settings Settings
	// StaticQuorum lists the voters in the settings (kraft.version 0), and not in the log.
	StaticQuorum bool
	// FormatArgs are further flags for format.
	FormatArgs []string
	// Security is none if it is empty.
	Security Security
}

// Cluster is a set of formatted nodes.
type Cluster struct {
	ID       string
	Nodes    []*Node
	Security Security
	// Authority has signed the certificates of the nodes.
	Authority *Authority
}

// New formats the nodes below dir. It starts none.
func New(dir string, spec Spec) (*Cluster, error) {
	cluster := &Cluster{ID: randomID(), Nodes: spec.Nodes, Security: spec.Security, Authority: NewAuthority()}
	var addresses, staticVoters, initialVoters []string
	for _, node := range spec.Nodes {
		node.Dir = filepath.Join(dir, fmt.Sprintf("node-%d", node.ID))
		port := FreePorts(3)
		at := func(port int) string { return fmt.Sprintf("%s:%d", cmp.Or(node.Host, "127.0.0.1"), port) }
		node.BrokerAddr, node.ControllerAddr, node.HTTPAddr = at(port), at(port+1), at(port+2)
		if node.IsController() {
			voter := fmt.Sprintf("%d@%s", node.ID, node.ControllerAddr)
			addresses = append(addresses, node.ControllerAddr)
			staticVoters = append(staticVoters, voter)
			initialVoters = append(initialVoters, voter+":"+randomID())
		}
	}

	for _, node := range spec.Nodes {
		settings := cluster.settingsOf(node)
		credentials, err := cluster.secure(node, settings)
		if err != nil {
			return nil, err
		}
		args := slices.Concat([]string{"format", "-t", cluster.ID, "-c", node.ConfigFile()}, credentials, spec.FormatArgs)
		if spec.StaticQuorum {
			settings["controller.quorum.voters"] = strings.Join(staticVoters, ",")
		} else {
			settings["controller.quorum.bootstrap.servers"] = strings.Join(addresses, ",")
			if node.IsController() {
				args = append(args, "--initial-controllers", strings.Join(initialVoters, ","))
			} else {
				args = append(args, "--no-initial-controllers")
			}
		}
		if node.OwnMetadataDir {
			settings["metadata.log.dir"] = node.DataDir() + "-metadata"
		}
		maps.Copy(settings, spec.Settings)
		if err := writeProperties(node.ConfigFile(), settings); err != nil {
			return nil, err
		}
		if _, err := Run("", node.Engine.Program(), args...); err != nil {
			return nil, err
		}
	}
	return cluster, nil
}

// settingsOf spells out the defaults on which the engines differ, so that one file means the same to both.
func (c *Cluster) settingsOf(node *Node) Settings {
	var listeners []string
	if node.IsBroker() {
		listeners = append(listeners, c.brokerListener()+"://"+node.BrokerAddr)
	}
	if node.IsController() {
		listeners = append(listeners, "CONTROLLER://"+node.ControllerAddr)
	}
	replicas := min(max(len(c.Brokers()), 1), 3)
	return Settings{
		"node.id":                                  fmt.Sprint(node.ID),
		"process.roles":                            string(node.Roles),
		"listeners":                                strings.Join(listeners, ","),
		"advertised.listeners":                     strings.Join(listeners, ","),
		"controller.listener.names":                "CONTROLLER",
		"log.dirs":                                 strings.Join(node.DataDirs(), ","),
		"default.replication.factor":               fmt.Sprint(replicas),
		"offsets.topic.replication.factor":         fmt.Sprint(replicas),
		"transaction.state.log.replication.factor": fmt.Sprint(replicas),
		"transaction.state.log.min.isr":            fmt.Sprint(max(replicas-1, 1)),
		"min.insync.replicas":                      fmt.Sprint(max(replicas-1, 1)),
		"auto.create.topics.enable":                "false",
		"group.initial.rebalance.delay.ms":         "0",
		"ottla.http.listener":                      node.HTTPAddr,
	}
}

// Start launches every node that is down, and waits until all brokers serve.
func (c *Cluster) Start() error {
	for _, node := range c.Nodes {
		if node.process == nil {
			if err := node.Start(); err != nil {
				return err
			}
		}
	}
	return c.AwaitBrokers()
}

// StartInOrder starts the brokers once the controllers have a leader. A Kafka broker that starts before that may never register.
func (c *Cluster) StartInOrder() error {
	for _, node := range c.Controllers() {
		if node.process == nil {
			if err := node.Start(); err != nil {
				return err
			}
		}
	}
	if _, err := c.AwaitQuorum(); err != nil {
		return err
	}
	return c.Start()
}

// Kill ends every node at once.
func (c *Cluster) Kill() {
	// Frozen first, so that none lives to see another die.
	for _, node := range c.Nodes {
		if node.Running() {
			node.Freeze()
		}
	}
	for _, node := range c.Nodes {
		node.Kill()
	}
}

// Stop shuts the running nodes down cleanly, brokers before the controllers that they need for it.
func (c *Cluster) Stop() error {
	var errs []error
	for _, node := range slices.Concat(c.Brokers(), c.Controllers()) {
		if node.Running() {
			errs = append(errs, node.Stop())
		}
	}
	return errors.Join(errs...)
}

// Crashed reports the nodes that ended without being told to.
func (c *Cluster) Crashed() error {
	var errs []error
	for _, node := range c.Nodes {
		errs = append(errs, node.Crashed())
	}
	return errors.Join(errs...)
}

func (c *Cluster) Brokers() []*Node     { return filter(c.Nodes, (*Node).IsBroker) }
func (c *Cluster) Controllers() []*Node { return filter(c.Nodes, (*Node).IsController) }

// Node finds a node by id, or returns nil.
func (c *Cluster) Node(id int32) *Node {
	if index := slices.IndexFunc(c.Nodes, func(node *Node) bool { return node.ID == id }); index >= 0 {
		return c.Nodes[index]
	}
	return nil
}

// Bootstrap lists the brokers' addresses.
func (c *Cluster) Bootstrap() []string {
	var addresses []string
	for _, node := range c.Brokers() {
		addresses = append(addresses, node.BrokerAddr)
	}
	return addresses
}

// Client returns a franz-go client, which the caller closes.
func (c *Cluster) Client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{kgo.SeedBrokers(c.Bootstrap()...)}, c.AsAdmin(c.Bootstrap()[0]), options)...)
}

func filter(nodes []*Node, keep func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *Node) bool { return !keep(node) })
}

func writeProperties(path string, settings Settings) error {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text.String()), 0o644))
}

func randomID() string {
	var id [16]byte
	rand.Read(id[:])
	id[0] &= 0x7f // A leading '-' would read as a flag.
	return base64.RawURLEncoding.EncodeToString(id[:])
}
