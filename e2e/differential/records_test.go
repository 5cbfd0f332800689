package differential

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var recordScripts = []script{
	about(produce, kmsg.Produce),
	about(fetch, kmsg.Fetch),
	about(offsets, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DeleteRecords, kmsg.DescribeLogDirs, kmsg.AlterReplicaLogDirs),
}

// start is the time of the records, the same for both clusters.
var start = time.Now().UnixMilli()

// batch encodes one record without a key. edit may spoil it before its checksum is taken.
func batch(value string, edits ...func(*kmsg.RecordBatch)) []byte {
	record := kmsg.Record{Value: []byte(value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: start, MaxTimestamp: start,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil),
	}
	for _, edit := range edits {
		edit(&b)
	}
	const lengthAt, lengthEnd, crcAt, crcEnd = 8, 12, 17, 21
	bytes := b.AppendTo(nil)
	binary.BigEndian.PutUint32(bytes[lengthAt:], uint32(len(bytes)-lengthEnd))
	binary.BigEndian.PutUint32(bytes[crcAt:], crc32.Checksum(bytes[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return bytes
}

func after(millis int64) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = start+millis, start+millis }
}

func from(producer int64, epoch int16, sequence int32) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, epoch, sequence }
}

func attributes(bits int16) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) { b.Attributes = bits }
}

func writing(t topic, partition int, records []byte) M {
	return M{"Acks": -1, "TimeoutMillis": 30_000, "Topics": t.and(M{"Partition": partition, "Records": records})}
}

// filled is a topic whose partition 0 holds three batches, the middle one being the latest in time.
func (s *session) filled() topic {
	t := s.create(s.name)
	for _, millis := range []int64{0, 20, 10} {
		s.ask("", kmsg.Produce, writing(t, 0, batch("value", after(millis))))
	}
	return t
}

func produce(s *session) {
	t := s.create(s.name, M{"Name": "max.message.bytes", "Value": "1000"})
	strict := s.create(s.name+"-strict", M{"Name": "cleanup.policy", "Value": "compact"})
	stamped := s.create(s.name+"-stamped", M{"Name": "message.timestamp.type", "Value": "LogAppendTime"})
	good := batch("value")
	damaged := append(batch("value")[:len(good)-1], 0xff)
	for _, c := range []struct {
		label   string
		records []byte
	}{
		{"a record", good},
		{"an idempotent record", batch("once", from(7, 1, 0))},
		{"its retry", batch("once", from(7, 1, 0))},
		{"a gap in the sequence", batch("gap", from(7, 1, 5))},
		{"an old producer epoch", batch("old", from(7, 0, 1))},
		{"a new producer epoch not from 0", batch("new", from(7, 2, 1))},
		{"a producer without a sequence", batch("none", from(8, 0, -1))},
		{"a wrong checksum", damaged},
		{"a cut batch", good[:len(good)-3]},
		{"no bytes", []byte{}},
		{"two batches", append(batch("a"), batch("b")...)},
		{"too large a batch", batch(strings.Repeat("x", 1001))},
		{"a time far ahead", batch("future", after(7_200_000))},
		{"a wrong count", batch("count", func(b *kmsg.RecordBatch) { b.NumRecords = 2 })},
		{"a base offset", batch("offset", func(b *kmsg.RecordBatch) { b.FirstOffset = 5 })},
		{"a control batch", batch("control", attributes(0x20))},
		{"a transaction without an id", batch("txn", attributes(0x10), from(9, 0, 0))},
		{"bytes that are not gzip", batch("gzip", attributes(1))},
		{"a record after those", good},
	} {
		s.ask(c.label, kmsg.Produce, writing(t, 0, c.records))
	}
	s.ask("acks=1", kmsg.Produce, writing(t, 1, good).with(M{"Acks": 1}))
	s.ask("acks=2", kmsg.Produce, writing(t, 1, good).with(M{"Acks": 2}))
	s.ask("no key for a compacted topic", kmsg.Produce, writing(strict, 0, good))
	s.ask("the broker's time", kmsg.Produce, writing(stamped, 0, good))
	s.ask("an unknown topic", kmsg.Produce, writing(unknown, 0, good))
	s.ask("an unknown partition", kmsg.Produce, writing(t, 9, good))
	s.ask("an internal topic", kmsg.Produce, writing(topic{"__consumer_offsets", s.topicID("__consumer_offsets")}, 0, good))
	s.askBroker(2, "at a follower", kmsg.Produce, writing(t, 0, good))
}

func reading(t topic, partition M) M {
	return M{"ReplicaID": -1, "SessionEpoch": -1, "Topics": t.and(M{"PartitionMaxBytes": 1 << 20}.with(partition))}
}

func fetch(s *session) {
	t := s.filled()
	s.ask("everything", kmsg.Fetch, reading(t, M{}))
	s.ask("committed only", kmsg.Fetch, reading(t, M{"FetchOffset": 1}).with(M{"IsolationLevel": 1}))
	s.ask("the end", kmsg.Fetch, reading(t, M{"FetchOffset": 3}).with(M{"MinBytes": 1, "MaxWaitMillis": 10}))
	s.ask("past the end", kmsg.Fetch, reading(t, M{"FetchOffset": 4}))
	s.ask("a negative offset", kmsg.Fetch, reading(t, M{"FetchOffset": -1}))
	s.ask("one byte of a partition", kmsg.Fetch, reading(t, M{"PartitionMaxBytes": 1}))
	s.ask("one byte in all", kmsg.Fetch, reading(t, M{}).with(M{"MaxBytes": 1}))
	s.ask("an empty partition", kmsg.Fetch, reading(t, M{"Partition": 1}))
	s.ask("a future leader epoch", kmsg.Fetch, reading(t, M{"CurrentLeaderEpoch": 5}))
	s.ask("a log that has diverged", kmsg.Fetch, reading(t, M{"FetchOffset": 9, "LastFetchedEpoch": 0}))
	s.ask("an unknown topic", kmsg.Fetch, reading(unknown, M{}))
	s.ask("an unknown partition", kmsg.Fetch, reading(t, M{"Partition": 9}))
	s.askBroker(2, "at a follower", kmsg.Fetch, reading(t, M{"Partition": 1}))
	if s.version >= 7 {
		id := s.ask("a new session", kmsg.Fetch, reading(t, M{"FetchOffset": 3}).with(M{"SessionEpoch": 0})).(*kmsg.FetchResponse).SessionID
		next := func(epoch int) M { return M{"ReplicaID": -1, "SessionID": id, "SessionEpoch": epoch} }
		s.ask("no news in a session", kmsg.Fetch, next(1))
		s.ask("", kmsg.Produce, writing(t, 0, batch("news")))
		s.ask("news in a session", kmsg.Fetch, next(2))
		s.ask("a forgotten partition", kmsg.Fetch, next(3).with(M{"ForgottenTopics": t.and(0)}))
		s.ask("a wrong session epoch", kmsg.Fetch, next(9))
		s.ask("an unknown session", kmsg.Fetch, next(1).with(M{"SessionID": id + 1}))
	}
	if s.version >= 13 {
		log := topic{"__cluster_metadata", [16]byte{15: 1}}
		s.askController("another cluster's metadata", kmsg.Fetch, reading(log, M{}).with(M{"ClusterID": "other"}))
		s.askController("metadata in a future epoch", kmsg.Fetch, reading(log, M{"CurrentLeaderEpoch": 9, "LastFetchedEpoch": 0}))
	}
}

func offsets(s *session) {
	t := s.filled()
	list := func(label string, t topic, partitions ...any) {
		s.try(label, kmsg.ListOffsets, M{"ReplicaID": -1, "Topics": t.named(partitions...)})
	}
	for label, timestamp := range ordered(map[string]int64{
		"latest": -1, "earliest": -2, "greatest time": -3, "earliest local": -4, "latest tiered": -5, "earliest to upload": -6,
		"an unknown mark": -9, "a time within": start + 5, "a time after": start + 50,
	}) {
		list(label, t, M{"Timestamp": timestamp}, M{"Partition": 1, "Timestamp": timestamp})
	}
	list("a partition twice", t, M{"Timestamp": -1}, M{"Timestamp": -2})
	list("a future leader epoch", t, M{"Timestamp": -1, "CurrentLeaderEpoch": 5})
	list("an unknown topic", unknown, M{"Timestamp": -1})
	s.askBroker(2, "at a follower", kmsg.ListOffsets, M{"ReplicaID": -1, "Topics": t.named(M{"Timestamp": -1})})

	epochs := func(t topic, partitions ...any) M { return M{"ReplicaID": -1, "Topics": t.named(partitions...)} }
	s.try("the current epoch", kmsg.OffsetForLeaderEpoch, epochs(t, M{}, M{"Partition": 1}, M{"Partition": 9}))
	s.try("other epochs", kmsg.OffsetForLeaderEpoch, epochs(t, M{"LeaderEpoch": 5}, M{"Partition": 1, "LeaderEpoch": -1}))
	s.try("a future leader epoch", kmsg.OffsetForLeaderEpoch, epochs(t, M{"CurrentLeaderEpoch": 5}))
	s.try("an unknown topic", kmsg.OffsetForLeaderEpoch, epochs(unknown, M{}))
	s.askBroker(2, "at a follower", kmsg.OffsetForLeaderEpoch, epochs(t, M{}))

	s.try("some partitions", kmsg.DescribeLogDirs, M{"Topics": L{t.named(0, 1, 9), unknown.named(0)}})
	s.try("no partitions", kmsg.DescribeLogDirs, M{"Topics": L{}})
	move := func(dir string, t topic, partition int) M {
		return M{"Dirs": M{"Dir": dir, "Topics": t.named(partition)}}
	}
	s.try("to where it is", kmsg.AlterReplicaLogDirs, move(s.Node(1).DataDir(), t, 0))
	s.try("to an unknown directory", kmsg.AlterReplicaLogDirs, move("/elsewhere", t, 0))
	s.try("an unknown partition", kmsg.AlterReplicaLogDirs, move(s.Node(1).DataDir(), t, 9))
	s.try("an unknown topic", kmsg.AlterReplicaLogDirs, move(s.Node(1).DataDir(), unknown, 0))

	if s.key == kmsg.DeleteRecords {
		below := func(t topic, offset int) M { return M{"TimeoutMillis": 30_000, "Topics": t.named(M{"Offset": offset})} }
		s.ask("past the end", kmsg.DeleteRecords, below(t, 9))
		s.ask("a negative offset", kmsg.DeleteRecords, below(t, -2))
		s.ask("some", kmsg.DeleteRecords, below(t, 2))
		s.ask("fewer", kmsg.DeleteRecords, below(t, 1))
		s.ask("all", kmsg.DeleteRecords, below(t, -1))
		s.ask("an unknown topic", kmsg.DeleteRecords, below(unknown, 0))
		s.ask("an internal topic", kmsg.DeleteRecords, below(topic{name: "__consumer_offsets"}, 0))
		s.ask("a compacted topic", kmsg.DeleteRecords, below(s.create(s.name+"-compact", M{"Name": "cleanup.policy", "Value": "compact"}), 0))
		s.askBroker(2, "at a follower", kmsg.DeleteRecords, below(t, 0))
	}
}
