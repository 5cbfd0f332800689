package differential

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var transactionScripts = []script{
	about(initProducer, kmsg.InitProducerID),
	about(transaction, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn,
		kmsg.WriteTxnMarkers, kmsg.DescribeProducers, kmsg.DescribeTransactions, kmsg.ListTransactions),
}

// begin returns the fields that name a transactional producer.
func (s *session) begin(label string, request M) M {
	request = M{"TransactionalID": s.name, "TransactionTimeoutMillis": 600_000}.with(request)
	producer := s.ask(label, kmsg.InitProducerID, request).(*kmsg.InitProducerIDResponse)
	return M{"TransactionalID": s.name, "ProducerID": producer.ProducerID, "ProducerEpoch": producer.ProducerEpoch}
}

func initProducer(s *session) {
	s.begin("idempotence alone", M{"TransactionalID": nil})
	s.begin("an empty id", M{"TransactionalID": ""})
	s.begin("no timeout", M{"TransactionTimeoutMillis": 0})
	s.begin("too long a timeout", M{"TransactionTimeoutMillis": 1 << 30})
	first := s.begin("a new id", M{})
	s.begin("its next process", M{})
	third := s.begin("and the next", M{})
	s.begin("a fenced process", first)
	s.begin("a new epoch", third)
	s.begin("its retry", third)
	s.begin("an id without an epoch", third.with(M{"ProducerEpoch": -1}))
	s.askBroker(2, "at another broker", kmsg.InitProducerID, M{"TransactionalID": s.name, "TransactionTimeoutMillis": 1000})
}

func transaction(s *session) {
	t := s.create(s.name)
	s.begin("", M{})
	s.begin("", M{})
	producer := s.begin("", M{})
	id, epoch := producer["ProducerID"].(int64), producer["ProducerEpoch"].(int16)
	adding := func(producer M, verify bool, topics ...any) M {
		return producer.with(M{"Topics": L(topics), "Transactions": producer.with(M{"Topics": L(topics), "VerifyOnly": verify})})
	}
	requests := func(producer M) map[kmsg.Key]M {
		return map[kmsg.Key]M{
			kmsg.AddPartitionsToTxn: adding(producer, false, t.named(0)),
			kmsg.AddOffsetsToTxn:    producer.with(M{"Group": s.name}),
			kmsg.TxnOffsetCommit:    producer.with(M{"Group": s.name, "Topics": t.and(M{"Offset": 5})}),
			kmsg.EndTxn:             producer.with(M{"Commit": true}),
		}
	}
	own := requests(producer)
	describe := func(label string) {
		s.try(label, kmsg.DescribeProducers, M{"Topics": L{t.named(0, 1, 9), unknown.named(0)}})
		s.try(label, kmsg.DescribeTransactions, M{"TransactionalIDs": L{s.name, "unknown"}})
		s.try(label, kmsg.ListTransactions, M{"ProducerIDFilters": id, "StateFilters": L{"Empty", "Ongoing", "CompleteCommit", "Purple"}})
	}
	describe("before a transaction")
	s.try("nothing to commit", kmsg.EndTxn, own[kmsg.EndTxn])
	s.try("an unknown topic", kmsg.AddPartitionsToTxn, adding(producer, false, t.named(0), unknown.named(0)))
	for _, key := range []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit} {
		s.ask("the producer", key, own[key])
	}
	s.ask("", kmsg.Produce, writing(t, 0, batch("value", attributes(0x10), from(id, epoch, 0))).with(M{"TransactionID": s.name}))
	describe("in a transaction")

	if request, isOfProducer := own[s.key]; isOfProducer {
		for label, change := range ordered(map[string]M{
			"an old epoch": {"ProducerEpoch": 0}, "another producer id": {"ProducerID": id + 1000}, "an unknown id": {"TransactionalID": "unknown"},
		}) {
			s.ask(label, s.key, requests(producer.with(change))[s.key])
		}
		s.askBroker(2, "at another broker", s.key, request)
	}
	if s.in(kmsg.AddPartitionsToTxn) >= 4 {
		s.try("verifying", kmsg.AddPartitionsToTxn, adding(producer, true, t.named(0, 1)))
	}
	s.try("an unknown member", kmsg.TxnOffsetCommit, own[kmsg.TxnOffsetCommit].with(M{"MemberID": "nobody", "Generation": 1}))
	s.try("an unknown topic", kmsg.TxnOffsetCommit, own[kmsg.TxnOffsetCommit].with(M{"Topics": unknown.and(M{})}))
	marker := M{"ProducerID": id, "ProducerEpoch": 0, "Topics": L{t.named(0, 1), unknown.named(0)}}
	s.try("an old epoch, and other partitions", kmsg.WriteTxnMarkers, M{"Markers": marker})
	if s.in(kmsg.ListTransactions) >= 2 {
		s.try("a pattern", kmsg.ListTransactions, M{"TransactionalIDPattern": regexp.QuoteMeta(s.name) + ".*"})
		s.try("a bad pattern", kmsg.ListTransactions, M{"TransactionalIDPattern": "("})
	}

	s.ask("a commit", kmsg.EndTxn, own[kmsg.EndTxn])
	s.until("the commit to end", func() bool {
		described := s.send(s.Node(1).BrokerAddr, kmsg.DescribeTransactions, M{"TransactionalIDs": s.name})
		return described.(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State == "CompleteCommit"
	})
	s.try("its retry", kmsg.EndTxn, own[kmsg.EndTxn])
	s.try("an abort after it", kmsg.EndTxn, producer)
	describe("after a commit")
	s.ask("", kmsg.DeleteGroups, M{"Groups": s.name})
}
