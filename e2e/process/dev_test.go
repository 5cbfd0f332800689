package process

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

func TestDevClusterKeepsItsData(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			dir, port := filepath.Join(t.TempDir(), "data"), FreePorts(2*nodes+1)
			withDev(t, nodes, port, dir, func(client *kgo.Client) {
				created, err := kadm.NewClient(client).CreateTopic(patient(t), 1, -1, nil, "orders")
				must(t, err)
				if int(created.ReplicationFactor) != nodes {
					t.Errorf("the topic has %d replicas", created.ReplicationFactor)
				}
				must(t, client.ProduceSync(patient(t), &kgo.Record{Topic: "orders", Value: []byte("kept")}).FirstErr())
			})
			withDev(t, nodes, port, dir, func(client *kgo.Client) {
				// A group also needs the offsets topic to fit the cluster's size.
				member, err := kgo.NewClient(kgo.SeedBrokers(Loopback(port)), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("orders"))
				must(t, err)
				defer member.Close()
				mustEqual(t, values(poll(t, member, 1)), []string{"kept"})
			})
		})
	}
}

// withDev runs `ottla dev`, lends a client once it has printed its address, and ends it as Ctrl-C does.
func withDev(t *testing.T, nodes, port int, dir string, use func(*kgo.Client)) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	dev := Command(patient(t), Ottla.Program(), "dev", "--nodes", fmt.Sprint(nodes), "--port", fmt.Sprint(port), "--dir", dir)
	dev.Stdout, dev.Stderr = log, log
	must(t, dev.Start())
	client, err := kgo.NewClient(kgo.SeedBrokers(Loopback(port)))
	must(t, err)
	defer client.Close()
	must(t, Await("ottla dev", func(ctx context.Context) error {
		printed, _ := os.ReadFile(log.Name())
		brokers, err := kadm.NewClient(client).ListBrokers(ctx)
		if !strings.Contains(string(printed), fmt.Sprint(":", port)) || len(brokers) != nodes {
			return fmt.Errorf("%d brokers (%v), and it printed:\n%s", len(brokers), err, printed)
		}
		return nil
	}))
	use(client)
	must(t, dev.Process.Signal(syscall.SIGINT))
	must(t, dev.Wait())
}
