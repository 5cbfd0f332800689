package process

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

// codecs are in the order of their numbers in a batch.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// program is a process of e2e/clients that lasts no longer than its test.
type program struct {
	*exec.Cmd
	input          io.WriteCloser
	stdout, stderr string
	exited         chan error
}

func launch(t *testing.T, env []string, command ...string) *program {
	t.Helper()
	dir := t.TempDir()
	p := &program{Cmd: Command(t.Context(), command[0], command[1:]...), exited: make(chan error, 1)}
	p.Env = append(p.Environ(), env...)
	p.stdout, p.stderr = filepath.Join(dir, "stdout"), filepath.Join(dir, "stderr")
	stdout, err := os.Create(p.stdout)
	must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(p.stderr)
	must(t, err)
	defer stderr.Close()
	p.Stdout, p.Stderr = stdout, stderr
	p.input, err = p.StdinPipe()
	must(t, err)
	must(t, p.Start())
	go func() {
		p.exited <- p.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		<-p.exited
		if said := readText(p.stderr); t.Failed() {
			t.Logf("%s:\n%s", p, said[max(0, len(said)-4000):])
		}
	})
	return p
}

func (p *program) kill() {
	_ = p.Process.Kill() // It fails only if the process has ended.
	<-p.exited
}

func (p *program) mustLive(t *testing.T) {
	t.Helper()
	select {
	case err := <-p.exited:
		t.Fatalf("%s ended: %v", p, err)
	default:
	}
}

func readText(path string) string {
	bytes, _ := os.ReadFile(path)
	return string(bytes)
}

// compileJava builds e2e/clients/java, and returns the directory of its classes.
func compileJava(t *testing.T, class string) string {
	t.Helper()
	jars, err := Run("", Kafka.Program(), "classpath")
	must(t, err)
	dir := t.TempDir()
	_, err = Run("", "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", strings.TrimSpace(jars.Stdout), "-d", dir, "../clients/java/"+class+".java")
	must(t, err)
	return dir
}

func TestEveryClientThroughALeaderChange(t *testing.T) {
	built := t.TempDir()
	_, err := Run("", "go", "build", "-o", built, "../clients/...")
	must(t, err)
	env := []string{"CLASSPATH=" + compileJava(t, "Client"), "PYTHONPATH=../../target/clients/python", "NODE_PATH=../../target/clients/node_modules"}
	commands := map[string][]string{
		"java":            {Kafka.Program(), "class", "Client"},
		"confluent-kafka": {"python3", "../clients/python.py", "confluent-kafka"},
		"kafka-python":    {"python3", "../clients/python.py", "kafka-python"},
		"kcat":            {"../clients/kcat"},
		"kafkajs":         {"node", "../clients/kafkajs.js"},
		"sarama":          {filepath.Join(built, "sarama")},
		"kafka-go":        {filepath.Join(built, "kafka-go")},
	}
	codecsOf := func(name string) []string {
		if name == "kafkajs" {
			return codecs[:2]
		}
		return codecs
	}

	// The default. With no delay kafka-python can lose its assignment, on Apache Kafka too.
	r := startWith(t, combined(1, 2, 3), Settings{"group.initial.rebalance.delay.ms": "3000"})
	clients, sent := map[string]*program{}, map[string][]string{}
	for name, command := range commands {
		r.createTopic(name, 3, nil)
		clients[name] = launch(t, env, append(command, strings.Join(r.Bootstrap(), ","), name)...)
	}
	admin := r.admin()
	exchange := func(phase string) {
		for name, client := range clients {
			for _, codec := range codecsOf(name) {
				// Some clients send a batch plain if compression would not shrink it.
				values := numbered(codec+"-"+phase+strings.Repeat("x", 200), 12)
				sent[name] = append(sent[name], values...)
				fmt.Fprintln(client.input, codec, strings.Join(values, " "))
			}
		}
		for name, client := range clients {
			must(t, r.Await(name+" to read and commit all it wrote "+phase, func(ctx context.Context) error {
				client.mustLive(t)
				read := slices.Compact(slices.Sorted(strings.FieldsSeq(readText(client.stdout))))
				if !slices.Equal(read, slices.Sorted(slices.Values(sent[name]))) {
					return fmt.Errorf("it has read %d of %d", len(read), len(sent[name]))
				}
				return caughtUp(ctx, admin, name)
			}))
		}
	}
	exchange("before")
	// Every broker leads one partition of each topic.
	r.Node(1).Kill()
	exchange("after")

	for name, client := range clients {
		must(t, client.input.Close())
		if err := <-client.exited; err != nil {
			t.Errorf("%s: %v", name, err)
		}
		stored := map[string]bool{}
		for _, record := range poll(t, r.client(kgo.ConsumeTopics(name)), len(sent[name])) {
			asked, _, _ := strings.Cut(string(record.Value), "-")
			stored[asked+" as "+codecs[record.Attrs.CompressionType()]] = true
		}
		if len(stored) != len(codecsOf(name)) || slices.ContainsFunc(codecsOf(name), func(codec string) bool { return !stored[codec+" as "+codec] }) {
			t.Errorf("%s stored %q", name, slices.Sorted(maps.Keys(stored)))
		}
	}
}

// caughtUp checks that a group has members, and has committed the end of every partition.
func caughtUp(ctx context.Context, admin *kadm.Client, group string) error {
	lags, err := admin.Lag(ctx, group)
	if lag := lags[group]; err == nil && (lag.Error() != nil || lag.State != "Stable" || lag.Lag.IsEmpty() || lag.Lag.Total() > 0) {
		return fmt.Errorf("the group is %q and lags by %d: %v", lag.State, lag.Lag.Total(), lag.Error())
	}
	return err
}
