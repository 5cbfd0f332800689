package process

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

func TestMalformedRequestEndsOnlyItsConnection(t *testing.T) {
	r := start(t, combined(1))
	load := r.startLoad("orders", 1)
	frame := func(body string) string { return string(binary.BigEndian.AppendUint32(nil, uint32(len(body)))) + body }
	const idAndClient = "\x00\x00\x00\x01" + "\x00\x01c"
	for name, bytes := range map[string]string{
		"HTTP":               "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
		"negative size":      "\xff\xff\xff\xfe",
		"short header":       frame("\x00\x03"),
		"unknown API":        frame("\x7f\x00\x00\x00" + idAndClient),
		"unknown version":    frame("\x00\x03\x00\x63" + idAndClient),
		"truncated Produce":  frame("\x00\x00\x00\x07" + idAndClient + "\xff\xff\xff"),
		"impossible count":   frame("\x00\x03\x00\x04" + idAndClient + "\x7f\xff\xff\xff"),
		"impossible varint":  frame("\x00\x03\x00\x0c" + idAndClient + "\x00" + "\xff\xff\xff\xff\xff\xff"),
		"Fetch of 2G topics": frame("\x00\x01\x00\x04" + idAndClient + strings.Repeat("\x00", 17) + "\x7f\xff\xff\xff"),
	} {
		for _, addr := range []string{r.Node(1).BrokerAddr, r.Node(1).ControllerAddr} {
			conn, err := net.Dial("tcp", addr)
			must(t, err)
			must(t, conn.SetDeadline(time.Now().Add(Patience/4)))
			_, err = io.WriteString(conn, bytes)
			must(t, err)
			if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: %s kept the connection open", name, addr)
			}
			conn.Close()
		}
	}
	load.finish()
}

func TestBadBatchIsRefusedAndLeavesNoTrace(t *testing.T) {
	r := start(t, combined(1))
	r.createTopic("orders", 1, Settings{"max.message.bytes": "1000"})
	r.write("orders", "first")
	flipped := batch("bad", nil)
	flipped[len(flipped)-2] ^= 1
	for name, test := range map[string]struct {
		records []byte
		want    error
	}{
		"wrong checksum": {flipped, kerr.CorruptMessage},
		"wrong count":    {batch("bad", func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 2, 1 }), kerr.InvalidRecord},
		"offset gap":     {batch("bad", func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 }), kerr.InvalidRecord},
		"control batch":  {batch("bad", func(b *kmsg.RecordBatch) { b.Attributes = 0x20 }), kerr.InvalidRecord},
		"too large":      {batch("bad", func(b *kmsg.RecordBatch) { b.Records = make([]byte, 2000) }), kerr.MessageTooLarge},
	} {
		if err := r.produceOnce(r.Node(1), "orders", kgo.AllISRAcks(), test.records); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
	must(t, r.produceOnce(r.Node(1), "orders", kgo.AllISRAcks(), batch("second", nil)))
	r.mustHold("orders", "first", "second")
}

func TestBadTopicIsRefused(t *testing.T) {
	r := start(t, combined(1))
	admin := r.admin()
	check := func(topic string, replicas int16, config map[string]*string, want error, mentions string) {
		t.Helper()
		response, err := admin.CreateTopic(patient(t), 1, replicas, config, topic)
		mustBe(t, err, want)
		mustMatch(t, response.ErrMessage, mentions)
	}
	check("wide", 3, nil, kerr.InvalidReplicationFactor, `\b3\b.*\b1\b|\b1\b.*\b3\b`)
	check("a/b", 1, nil, kerr.InvalidTopicException, "a/b")
	check("typo", 1, map[string]*string{"retention.sm": new("1")}, kerr.InvalidConfig, "retention.sm")
	check("wordy", 1, map[string]*string{"retention.ms": new("long")}, kerr.InvalidConfig, "retention.ms")
	r.createTopic("orders", 1, nil)
	check("orders", 1, nil, kerr.TopicAlreadyExists, "orders")

	topics, err := admin.ListTopics(patient(t))
	must(t, err)
	mustEqual(t, topics.Names(), []string{"orders"})
}

func TestBadPropertiesStopTheNodeByName(t *testing.T) {
	r := format(t, combined(1))
	good, err := os.ReadFile(r.Node(1).ConfigFile())
	must(t, err)
	for line, mentions := range map[string]string{
		"num.partitions=many":          "num.partitions",
		"process.roles=broker,janitor": "process.roles",
		"node.id=2":                    `node\.id`,
		"ottla.durability=hope":        "ottla.durability",
		"authorizer.class.name=a.B":    "authorizer.class.name",
		"log.dirs=" + t.TempDir():      "format",
	} {
		path := filepath.Join(t.TempDir(), "server.properties")
		must(t, os.WriteFile(path, []byte(string(good)+line+"\n"), 0o644))
		output, err := Run("", subject.Program(), "serve", path)
		if err == nil || strings.Contains(output.String(), "panicked") {
			t.Fatalf("%s: %v: %s", line, err, output)
		}
		mustMatch(t, output.String(), mentions)
	}
	must(t, r.Start())
	r.createTopic("orders", 1, nil)
}

func TestFormattingTwiceIsRefused(t *testing.T) {
	r := start(t, combined(1))
	r.createTopic("orders", 1, nil)
	r.write("orders", "kept")
	must(t, r.Stop())

	again := []string{"format", "-t", r.ID, "-c", r.Node(1).ConfigFile(), "--standalone"}
	output, err := Run("", subject.Program(), again...)
	if err == nil {
		t.Fatal("a second format succeeded")
	}
	mustMatch(t, output.String(), "already formatted")
	_, err = Run("", subject.Program(), append(again, "--ignore-formatted")...)
	must(t, err)

	must(t, r.Start())
	r.mustHold("orders", "kept")
}
