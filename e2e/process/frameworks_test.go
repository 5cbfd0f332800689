package process

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

// counts reads a topic whose committed values must go 1, 2, 3 for each key, and returns how many there are.
func (r rig) counts(ctx context.Context, topic string) (int, error) {
	entries, err := r.entries(ctx, topic, 0, kgo.ReadCommitted())
	last := map[string]int{}
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		if last[key]++; value != strconv.Itoa(last[key]) {
			r.t.Fatalf("the count of %q went from %d to %s", key, last[key]-1, value)
		}
	}
	return len(entries), err
}

// mustCountTo waits until a topic has at least this many counts, and returns how many.
func (r rig) mustCountTo(topic string, least int, running ...*program) (count int) {
	r.t.Helper()
	must(r.t, r.Await(fmt.Sprintf("%d counts in %s", least, topic), func(ctx context.Context) (err error) {
		for _, program := range running {
			program.mustLive(r.t)
		}
		if count, err = r.counts(ctx, topic); err == nil && count < least {
			return fmt.Errorf("there are %d", count)
		}
		return err
	}))
	return count
}

func TestStreamsCountsExactlyOnce(t *testing.T) {
	env := []string{"CLASSPATH=" + compileJava(t, "WordCount")}
	r := startWith(t, combined(1, 2, 3), nil)
	r.createTopic("words", 3, nil)
	r.createTopic("counts", 3, nil)
	instance := func(state string) *program {
		return launch(t, env, Kafka.Program(), "class", "WordCount", strings.Join(r.Bootstrap(), ","), state)
	}
	state := t.TempDir()
	first, second := instance(state), instance(t.TempDir())

	producer, stop, sent := r.client(), make(chan struct{}), make(chan int)
	go func() {
		for count, tick := 0, time.Tick(5*time.Millisecond); ; count++ {
			select {
			case <-stop:
				sent <- count
				return
			case <-t.Context().Done():
				return
			case <-tick:
				producer.Produce(t.Context(), keyed("words", fmt.Sprintf("%d=word%d", count, count%17))[0], nil)
			}
		}
	}()
	count := r.mustCountTo("counts", 100, first, second)
	for _, node := range r.Nodes {
		node.Kill()
		if node.ID == 2 {
			first.kill()
			first = instance(state)
		}
		// More than can have been under way.
		count = r.mustCountTo("counts", r.mustCountTo("counts", count)+100, first, second)
		must(t, r.Start())
		for _, topic := range []string{"words", "counts", "__consumer_offsets", "__transaction_state"} {
			r.inSync(topic)
		}
	}
	second.kill()
	close(stop)
	total := <-sent
	if count := r.mustCountTo("counts", total, first); count != total {
		t.Errorf("%d words gave %d counts", total, count)
	}
	t.Logf("%d words", total)
}

func TestConnectMovesATaskBetweenWorkers(t *testing.T) {
	classes := compileJava(t, "Counter")
	services := filepath.Join(classes, "META-INF", "services")
	must(t, os.MkdirAll(services, 0o755))
	must(t, os.WriteFile(filepath.Join(services, "org.apache.kafka.connect.source.SourceConnector"), []byte("Counter\n"), 0o644))
	r := startWith(t, combined(1, 2, 3), nil)
	r.createTopic("numbers", 1, nil)
	worker := func(address string) *program {
		file := filepath.Join(t.TempDir(), "worker.properties")
		must(t, os.WriteFile(file, []byte(lines([]string{
			"bootstrap.servers=" + strings.Join(r.Bootstrap(), ","), "listeners=http://" + address, "group.id=connect",
			"config.storage.topic=connect-configs", "offset.storage.topic=connect-offsets", "status.storage.topic=connect-status",
			"offset.storage.partitions=3", "exactly.once.source.support=enabled", "plugin.discovery=service_load",
			"key.converter=org.apache.kafka.connect.storage.StringConverter", "value.converter=org.apache.kafka.connect.storage.StringConverter",
			"session.timeout.ms=6000", "heartbeat.interval.ms=500", "scheduled.rebalance.max.delay.ms=0",
		})), 0o644))
		return launch(t, []string{"CLASSPATH=" + classes}, Kafka.Program(), "class", "org.apache.kafka.connect.cli.ConnectDistributed", file)
	}
	call := func(address, method, path, body string) (answer []byte) {
		must(t, r.Await(method+" "+path, func(ctx context.Context) error {
			request, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, strings.NewReader(body))
			must(t, err)
			request.Header.Set("Content-Type", "application/json")
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if answer, err = io.ReadAll(response.Body); err == nil && response.StatusCode >= 300 {
				return fmt.Errorf("%s: %s", response.Status, answer)
			}
			return err
		}))
		return answer
	}

	port := FreePorts(2)
	workers := map[string]*program{Loopback(port): worker(Loopback(port)), Loopback(port + 1): worker(Loopback(port + 1))}
	for address := range workers {
		call(address, "GET", "/health", "")
	}
	call(Loopback(port), "PUT", "/connectors/counter/config", `{"connector.class": "Counter", "exactly.once.support": "required"}`)
	r.mustCountTo("numbers", 20)
	var task struct {
		Worker string `json:"worker_id"`
	}
	must(t, json.Unmarshal(call(Loopback(port), "GET", "/connectors/counter/tasks/0/status", ""), &task))
	workers[task.Worker].kill()
	restarted := worker(task.Worker)
	r.mustCountTo("numbers", r.mustCountTo("numbers", 0)+50, restarted)
	call(task.Worker, "GET", "/health", "")
	mustMatch(t, string(call(task.Worker, "GET", "/connectors", "")), `^\["counter"\]$`)
}
