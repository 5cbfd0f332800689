package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

// hostile would clear a terminal, forge a line, reverse the rest, and run in a browser.
const hostile = "x\x1b[2J\nforged\u009b\u202e\"\\<script>document.title=1</script><img src=x>"

// cli runs `ottla` as inside a pod: with no flag to say where the cluster is.
type cli struct {
	rig
	config string
}

// cli writes the file as Notepad would.
func (r rig) cli() cli {
	path, err := r.AdminFile()
	must(r.t, err)
	settings, err := os.ReadFile(path)
	must(r.t, err)
	text := fmt.Sprintf("\ufeffbootstrap.servers = %s \n\n%s", strings.Join(r.Bootstrap(), ", "), settings)
	return cli{r, writeFile(r.t, strings.ReplaceAll(text, "\n", " \r\n"))}
}

// command splits line at spaces, and adds each of more as it is.
func (c cli) command(line string, more ...string) *exec.Cmd {
	cmd := Command(patient(c.t), Ottla.Program(), append(strings.Fields(line), more...)...)
	cmd.Env = append(os.Environ(), "OTTLA_CONFIG="+c.config)
	return cmd
}

func finish(cmd *exec.Cmd, stdin string) (Output, int) {
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	_ = cmd.Run() // The outcome is the exit code, which is -1 if it did not start.
	return Output{Stdout: stdout.String(), Stderr: stderr.String()}, cmd.ProcessState.ExitCode()
}

func (c cli) exits(want int, stdin, line string, more ...string) Output {
	c.t.Helper()
	output, code := finish(c.command(line, more...), stdin)
	if code != want {
		c.t.Fatalf("ottla %s %q exited with %d, not %d:\n%s", line, more, code, want, output)
	}
	return output
}

func (c cli) run(line string, more ...string) string {
	c.t.Helper()
	return c.exits(0, "", line, more...).Stdout
}

func (c cli) fails(code int, line, pattern string) {
	c.t.Helper()
	mustMatch(c.t, c.exits(code, "", line).Stderr, pattern)
}

// shows waits for the output to match, since Kafka's brokers show a change a moment after it is made.
func (c cli) shows(line string, patterns ...string) {
	c.t.Helper()
	must(c.t, c.Await("ottla "+line, func(context.Context) error {
		output, _ := finish(c.command(line), "")
		return match(output.String(), patterns...)
	}))
}

// trickle produces a few hundred records a second until the test ends.
func (c cli) trickle(topic string) {
	producer := c.command("produce " + topic)
	input, err := producer.StdinPipe()
	must(c.t, err)
	background(c.t, producer)
	go func() {
		for ; err == nil; time.Sleep(50 * time.Millisecond) {
			_, err = io.WriteString(input, strings.Repeat("more\n", 20))
		}
	}()
}

// inTerminal runs a shell's command line on a pseudo-terminal, at which typed is typed.
func (c cli) inTerminal(typed, line string) (string, int) {
	cmd := Command(patient(c.t), "script", "--quiet", "--return", "--command", Ottla.Program()+" "+line, os.DevNull)
	cmd.Env = append(os.Environ(), "OTTLA_CONFIG="+c.config, "NO_COLOR=1", "TERM=dumb")
	output, code := finish(cmd, typed)
	return output.String(), code
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func sortedLines(text string) []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(text, "\n"), "\n")))
}

func TestCommandLine(t *testing.T) {
	for _, engine := range []Engine{Ottla, Kafka} {
		t.Run(string(engine), func(t *testing.T) {
			if engine == Kafka {
				needsEveryMigration(t)
			}
			whole := startWith(t, Spec{Nodes: Nodes(engine, Combined, 1, 2, 3), Security: SCRAM}, nil).cli()
			for _, step := range []struct {
				name string
				test func(*testing.T, cli)
			}{
				{"topics", cliTopics}, {"records", cliRecords}, {"transactions", cliTransactions}, {"groups", cliGroups},
				{"names", cliNames}, {"settings", cliSettings}, {"access", cliAccess}, {"moves", cliMoves},
				{"failover", cliFailover}, {"files", cliFiles},
			} {
				t.Run(step.name, func(t *testing.T) { step.test(t, cli{rig{whole.Cluster, t}, whole.config}) })
			}
		})
	}
}

func cliTopics(t *testing.T, c cli) {
	mustMatch(t, c.run("cluster health --wait"), `STATE +healthy`, `BROKERS UP +3`, c.ID)
	mustMatch(t, c.run("cluster nodes"), `3 +`+c.Node(3).BrokerAddr+` +- +up`)
	mustMatch(t, c.run("cluster quorum"), `\d +leader +127`, `(?s)voter.*voter`)

	c.run("topic create orders --partitions 2 --set retention.ms=7200000")
	c.fails(1, "topic create orders", "(?i)already exists")
	c.run("topic create orders --if-not-exists")
	c.fails(1, "topic create wide --replicas 9", "(?i)replication")
	c.run("topic grow orders --partitions 5 --yes")
	mustMatch(t, c.run("topic describe orders"), `\n +4 +\d +\d,\d,\d +\d,\d,\d +`, `retention.ms +7200000 +topic`)
	type topic struct {
		Topic                string
		Partitions, Replicas int
	}
	if got := decode[[]topic](t, c.run("topic list -o json")); !slices.Equal(got, []topic{{"orders", 5, 3}}) {
		t.Fatalf("the topics are %v", got)
	}

	c.fails(2, "topic delete orders", "pass --yes")
	if shown, code := c.inTerminal("n\n", "topic delete orders"); code != 1 {
		t.Fatalf("exit code %d after a no:\n%s", code, shown)
	}
	c.fails(1, "topic delete orders nothing --yes", `no topic "nothing"`)
	c.run("topic describe orders")
	c.inTerminal("y\n", "topic delete orders")
	c.fails(1, "topic describe orders", `no topic "orders"`)
	c.fails(3, "topic list -b "+Loopback(FreePorts(1)), "refused")
}

func cliRecords(t *testing.T, c cli) {
	c.run("topic create keyed --partitions 7")
	var input strings.Builder
	for i := range 50 {
		fmt.Fprintf(&input, "%s%d:v\n", strings.Repeat("é", i%5), i)
	}
	c.exits(0, input.String(), "produce keyed -K : -H from=cli")
	javas := kgo.StickyKeyPartitioner(nil).ForTopic("keyed")
	for _, record := range c.read("keyed", 50) {
		if want := javas.Partition(record, 7); int(record.Partition) != want || string(record.Headers[0].Value) != "cli" {
			t.Fatalf("%+v should be in partition %d, with its header", record, want)
		}
	}
	mustEqual(t, sortedLines(c.run("consume keyed -K :")), sortedLines(input.String()))

	// A limit that forces many batches.
	c.run("topic create lines --partitions 1 --set max.message.bytes=2000")
	var want []string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		want = append(want, numbered(codec, 200)...)
		c.exits(0, "\ufeff"+strings.Join(numbered(codec, 200), " \r\n\r\n"), "produce lines -z "+codec)
	}
	c.mustHold("lines", want...)
	mustEqual(t, strings.Fields(c.run("consume lines")), want)
	mustEqual(t, strings.Fields(c.run("consume lines --from -2")), want[998:])
	mustEqual(t, strings.Fields(c.run("consume lines --from 205 -n 3")), want[205:208])
	mustMatch(t, c.exits(1, strings.Repeat("x", 3000), "produce lines").Stderr, "after 0 records.*lines-0.*(?i:large)")
	mustMatch(t, c.exits(1, "a=1\nb\n", "produce lines -K =").Stderr, `after 1 record: line 2: it has no "="`)

	// JSON carries every byte from one topic to another.
	c.run("topic create odd --partitions 1")
	c.run("topic create copy --partitions 1")
	c.exits(0, `{"key": {"base64": "/wA="}, "value": null, "timestamp": 1000, "headers": [{"key": "h"}, {"key": "h", "value": ""}]}
		{"value": "a\nb"}`, "produce odd --input json")
	odd := c.run("consume odd -o json")
	c.exits(0, odd, "produce copy --input json")
	mustEqual(t, []string{c.run("consume copy -o json")}, []string{strings.ReplaceAll(odd, `"odd"`, `"copy"`)})
	if got := c.read("copy", 2)[0]; string(got.Key) != "\xff\x00" || got.Value != nil || len(got.Headers) != 2 || got.Timestamp.Unix() != 1 {
		t.Fatalf("the copy is %+v", got)
	}
	mustEqual(t, strings.Fields(c.run("consume copy --from 1h")), []string{"a", "b"})
}

func cliTransactions(t *testing.T, c cli) {
	c.run("topic create ledger --partitions 1")
	producer := c.transactor("cli")
	producer.begin("ledger", "k=aborted").end(kgo.TryAbort)
	producer.begin("ledger", "k=first", "k=second").end(kgo.TryCommit)
	producer.begin("ledger", "k=aborted").end(kgo.TryAbort)
	producer.begin("ledger", "k=open")
	c.shows("consume ledger", `^first\nsecond\n$`)
	c.shows("consume ledger --uncommitted", `^aborted\nfirst\nsecond\naborted\nopen\n$`)
	producer.end(kgo.TryCommit)
}

func cliGroups(t *testing.T, c cli) {
	c.run("topic create jobs --partitions 1")
	c.exits(0, lines(numbered("job", 10)), "produce jobs")
	mustEqual(t, strings.Fields(c.run("consume jobs -g workers -n 4")), numbered("job", 4))
	mustMatch(t, c.run("group list"), `workers +classic +Empty +6 +jobs`)
	mustMatch(t, c.run("group reset workers --to -1 --dry-run"), `jobs +0 +4 +9 +1`)
	mustEqual(t, strings.Fields(c.run("consume jobs -g workers")), numbered("job", 10)[4:])
	c.fails(2, "group reset workers --to start", "pass --yes")
	c.run("group reset workers --to 2 --yes")
	c.run("group reset workers --to +1 --yes")
	mustEqual(t, strings.Fields(c.run("consume jobs --from +8")), numbered("job", 10)[8:])
	mustMatch(t, c.run("group reset workers --to @1000 --dry-run"), `jobs +0 +3 +0 +10`)
	c.fails(1, "group reset absent -t jobs --to +1 --yes", "no committed offset in jobs-0")
	for _, command := range []string{"group reset workers --dry-run --to", "consume jobs --from"} {
		c.fails(2, command+" 1799000000000", "@MILLISECONDS")
		mustMatch(t, c.exits(0, "", command+" 11").Stderr, "jobs-0: offset 11 is past the end; clamped to offset 10")
	}
	mustMatch(t, c.run("group lag workers"), `jobs +0 +3 +10 +7`)

	for protocol, option := range map[string]kgo.Opt{"classic": kgo.ClientID("app"), "consumer": kgo.ServerSideBalancer()} {
		member := c.client(kgo.ConsumerGroup("workers"), kgo.ConsumeTopics("jobs"), kgo.DisableAutoCommit(), kgo.ClientID("app"), option)
		mustEqual(t, values(poll(t, member, 7)), numbered("job", 10)[3:])
		c.shows("group describe workers", `PROTOCOL +`+protocol, `jobs +0 +3 +10 +7 +\S{2}`, `app +127.0.0.1 +1`)
		c.fails(1, "group reset workers --to end --yes", "has 1 member")
		member.Close()
		c.shows("group describe workers", `STATE +Empty`)
	}
	c.run("group delete workers --yes")
	c.fails(1, "group describe workers", "no group")
}

func cliNames(t *testing.T, c cli) {
	c.run("topic create names --partitions 1")
	c.exits(0, hostile, "produce names --input raw")
	poll(t, c.client(kgo.ConsumerGroup(hostile), kgo.ConsumeTopics("names"), kgo.ClientID(hostile)), 1)
	typed, _ := c.inTerminal("", "consume names")
	for _, shown := range []string{
		typed, c.run("group list"), c.run("group describe", hostile), c.run("group describe -o json", hostile),
		c.run("consume names -o json"), c.exits(1, "", "group delete --yes", hostile).Stderr,
	} {
		if strings.ContainsAny(shown, "\x1b\u009b\u202e") || !strings.Contains(shown, "<script>") {
			t.Fatalf("a terminal would get %q", shown)
		}
	}
	described := decode[struct{ Members []struct{ Client string } }](t, c.run("group describe -o json", hostile))
	mustEqual(t, []string{described.Members[0].Client, c.run("consume names")}, []string{hostile, hostile + "\n"})
}

func cliSettings(t *testing.T, c cli) {
	c.run("topic create tuned")
	c.fails(2, "config set topic/tuned retention.ms=1", "may be lost.*--yes")
	c.fails(1, "config set topic/tuned segment.bytes=many", "segment.bytes")
	c.run("config set cluster message.max.bytes=500000")
	c.run("config set node/2 message.max.bytes=600000")
	c.run("config set topic/tuned max.message.bytes=700000")
	c.shows("config get node/1 message.max.bytes", `500000 +cluster`)
	c.shows("config get node/2", `message.max.bytes +600000 +node`, `node.id +2 +file`)
	c.shows("config get node/2 ssl.key.password", `\(secret\)`)
	c.shows("config get topic/tuned", `max.message.bytes +700000 +topic`)
	c.run("config unset cluster message.max.bytes")
	c.run("config unset node/2 message.max.bytes")
	c.shows("config get node/2 message.max.bytes", `default`)

	c.run("config set logger/2 root=ERROR")
	mustMatch(t, c.run("config get logger/2 root"), `root +ERROR +logger`)
	c.fails(1, "config set logger/2 root=LOUD", "InvalidConfig")
	c.fails(1, "config unset logger/2 root", "InvalidRequest")
	c.run("config set logger/2 root=INFO")
}

func cliAccess(t *testing.T, c cli) {
	c.run("topic create shop.orders")
	c.exits(0, "s3cret é\r\n", "user set alice")
	c.shows("user list", `alice +SCRAM-SHA-512 +4096`)
	alice := func(password string) cli {
		settings, err := os.ReadFile(c.config)
		must(t, err)
		login := JAAS("scram.Scram", fmt.Sprintf(`username="alice" password="%s"`, password))
		return cli{c.rig, writeFile(t, string(settings)+"sasl.jaas.config="+login)}
	}
	alice("wrong").fails(3, "topic list", "cannot log in")
	alice("s3cret é").shows("produce shop.orders", "TopicAuthorizationFailed")

	c.run("acl allow alice read,write topic/shop.* group/alice")
	alice("s3cret é").shows("produce shop.orders "+writeFile(t, "hello"), "Wrote 1 record")
	alice("s3cret é").shows("consume shop.orders", "^hello\n")
	alice("s3cret é").fails(1, "config set logger/1 root=DEBUG", "ClusterAuthorizationFailed")
	c.run("acl deny alice read topic/shop.orders --yes")
	alice("s3cret é").shows("consume shop.orders", "TopicAuthorizationFailed")
	c.shows("acl list --resource topic/shop.orders", `User:alice +allow +write +topic/shop.\*`, `deny +read +topic/shop.orders`)

	c.fails(2, "acl delete --yes", "name a --principal")
	mustMatch(t, c.run("acl delete --resource topic/shop.orders --yes"), "Deleted 1 ACL")
	c.shows("acl list -o json --operation read --resource topic/shop.orders", `^\[[^{]*{[^{]*"allow"[^{]*$`)
	c.run("acl delete --principal alice --yes")
	c.shows("acl list -o json", `^\[\]`)
	c.run("user delete alice --yes")
	alice("s3cret é").shows("topic list", "cannot log in")
}

func cliMoves(t *testing.T, c cli) {
	c.run("topic create heavy --partitions 1 --replicas 1")
	c.run("reassign move heavy --to 1 --yes")
	payload := strings.Repeat(strings.Repeat("x", 99_999)+"\n", 60)
	c.exits(0, payload, "produce heavy")
	c.fails(1, "reassign move heavy --to 2,9 --yes", "no broker 9")
	c.fails(1, "reassign drain 1 --yes", "has 3 replicas, and only 2 brokers would stay")

	// Too slow to end before it is interrupted, or cancelled from elsewhere. Either undoes all.
	for _, stop := range []func(*exec.Cmd){
		func(slow *exec.Cmd) { must(t, slow.Process.Signal(syscall.SIGINT)) },
		func(*exec.Cmd) { mustMatch(t, c.run("reassign cancel --yes"), "Cancelled 1 move") },
	} {
		slow := c.command("reassign move heavy --to 2 --throttle 1kB --yes")
		must(t, slow.Start())
		c.shows("reassign list", `heavy +0 +2,1 +2 +1`)
		c.fails(1, "reassign balance --yes", "1 move under way")
		stop(slow)
		if slow.Wait() == nil {
			t.Fatal("a move that was stopped succeeded")
		}
		c.shows("topic describe heavy", `\n +0 +1 +1 +1 `)
		c.shows("config get node/1 leader.replication.throttled.rate", "default|has no setting")
		c.shows("config get topic/heavy leader.replication.throttled.replicas", "default")
	}

	c.run("reassign apply --yes", writeFile(t, "\ufeff"+`{"version": 1, "partitions": [{"topic": "heavy", "partition": 0, "replicas": [3, 1]}]}`))
	c.run("reassign elect heavy")
	c.shows("topic describe heavy", `\n +0 +3 +3,1 `)
	if c.run("consume heavy") != payload {
		t.Fatal("the records did not survive the move")
	}

	c.run("topic create lopsided --partitions 9 --replicas 1")
	c.run("reassign move lopsided --to 2 --yes")
	mustMatch(t, c.run("reassign balance --tolerance 0 --dry-run"), `lopsided +\d +2 +[13] `)
	c.run("reassign balance --tolerance 0 --yes")
	c.shows("topic describe lopsided", `\n +\d +1 +1 `, `\n +\d +3 +3 `)
}

func cliFailover(t *testing.T, c cli) {
	c.run("topic create steady --partitions 1")
	leader, _ := c.replicas("steady")
	want := numbered("record", 3000)
	producer, consumer := c.command("produce steady --timeout 1m"), c.command("consume steady --follow -n 3000 --timeout 1m")
	var consumed, complaints strings.Builder
	consumer.Stdout, producer.Stderr = &consumed, &complaints
	input, err := producer.StdinPipe()
	must(t, errors.Join(err, producer.Start(), consumer.Start()))
	for i, line := range want {
		if i == 1000 {
			c.shows("consume steady --from -1", want[999])
		} else if i == 2000 {
			leader.Kill()
		}
		_, err := io.WriteString(input, line+"\n")
		must(t, err)
	}
	if err := errors.Join(input.Close(), producer.Wait(), consumer.Wait()); err != nil {
		t.Fatal(err, complaints.String())
	}
	mustEqual(t, strings.Fields(consumed.String()), want)
	mustEqual(t, strings.Fields(c.run("consume steady")), want)

	c.shows("cluster health", `STATE +critical`, fmt.Sprintf("Broker %d at .* is fenced", leader.ID), "are under-replicated", `lopsided +\d +- .* offline`)
	c.exits(4, "", "cluster health")
}

func cliFiles(t *testing.T, c cli) {
	node := c.running()[0]
	c.Kill()
	dir := func(name string) string { return filepath.Join(node.DataDir(), name) }
	mustMatch(t, c.run("log dump", dir("ledger-0")), `batch 0-0 .* transactional`, `0 key="k" value="aborted"`, `batch 1-1 .* abort\n`)
	mustMatch(t, c.run("log dump", dir("__cluster_metadata-0")), `TopicRecord \{ name: "ledger"`)
	mustMatch(t, c.run("log dump --batches -o json --from 999", dir("lines-0")), `^{"compression":"zstd".*"last_offset":999`)
	mustMatch(t, c.run("log verify", node.DataDir()), `STATE +sound`)

	segment := files(t, node, "lines-0", "*.log")[0]
	must(t, os.WriteFile(strings.TrimSuffix(segment, "log")+"index", []byte{0, 0, 0, 50, 0, 0, 0, 7}, 0o644))
	mustMatch(t, c.exits(4, "", "log verify", node.DataDir()).Stdout, `STATE +damaged`, `lines-0/0+\.index +0 +the entry does not fit`)
	bytes := []byte(readFile(t, segment))
	bytes[100]++
	must(t, os.WriteFile(segment, bytes, 0o644))
	mustMatch(t, c.exits(4, "", "log verify", node.DataDir()).Stdout, `lines-0/0+\.log +0 +the batch's checksum`)
	mustMatch(t, c.exits(1, "", "log dump", dir("lines-0")).Stderr, "byte 0 is damaged: .*checksum")
}
