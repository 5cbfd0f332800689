package process

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

// as makes a client of a MutualTLS cluster the principal User:CN=user.
func (r rig) as(user string) kgo.Opt {
	return kgo.DialTLSConfig(r.Authority.Config(r.Authority.Issue(user)))
}

func TestKafkaToolsManageAccess(t *testing.T) {
	r := start(t, secured(SCRAM, 1))
	tool := func(name, args string) string { return r.tool("", name, args) }

	tool("acls", "--add --allow-principal User:alice --consumer --topic shop- --group shop- --resource-pattern-type prefixed")
	tool("configs", "--alter --user alice --add-config SCRAM-SHA-256=[iterations=8192,password=x]")
	tool("configs", "--alter --user alice --add-config producer_byte_rate=1024")
	must(t, errors.Join(r.Stop(), r.Start()))
	mustMatch(t, tool("acls", "--list --topic shop-orders --resource-pattern-type match"), `name=shop-, patternType=PREFIXED`, `User:alice, host=\*, operation=READ`)
	mustMatch(t, tool("configs", "--describe --user alice"), `SCRAM-SHA-256=iterations=8192`, `producer_byte_rate=1024`)
	tool("acls", "--remove --force --topic shop- --group shop- --resource-pattern-type prefixed")
	tool("configs", "--alter --user alice --delete-config SCRAM-SHA-256")
	if left := tool("acls", "--list") + tool("configs", "--describe --user alice"); strings.Contains(left, "shop-") || strings.Contains(left, "SCRAM") {
		t.Errorf("there is still %s", left)
	}
}

func TestAGrantEndsWithItsACL(t *testing.T) {
	r := startWith(t, secured(MutualTLS, 1), nil)
	for _, topic := range []string{"orders", "other"} {
		r.createTopic(topic, 1, nil)
		r.write(topic, topic)
	}
	r.allow("orders", "User:CN=alice")
	consumer := r.client(r.as("alice"), kgo.ServerSideBalancer(), kgo.ConsumerGroup("orders"), kgo.ConsumeRegex(), kgo.ConsumeTopics("o.*"))
	mustEqual(t, values(poll(t, consumer, 1)), []string{"orders"})
	described, err := r.admin().DescribeConsumerGroups(patient(t), "orders")
	must(t, errors.Join(err, described.Error()))
	group := described["orders"]
	mustEqual(t, group.AssignedPartitions().Topics(), []string{"orders"})

	parked := r.client(r.as("alice"), kgo.ConsumeTopics("orders"))
	poll(t, parked, 1)
	_, err = r.admin().DeleteACLs(patient(t), kadm.NewACLs().Allow().AllowHosts().Topics("orders").ResourcePatternType(kadm.ACLPatternAny).Operations(kadm.OpAny))
	must(t, err)
	r.write("orders", "after")
	fetches := parked.PollFetches(patient(t))
	mustBe(t, fetches.Err(), kerr.TopicAuthorizationFailed)
	mustEqual(t, values(fetches.Records()), nil)
}

func (r rig) setQuota(kind, name, key string, value float64) {
	r.t.Helper()
	entry := kadm.AlterClientQuotaEntry{Entity: kadm.ClientQuotaEntity{{Type: kind, Name: &name}}, Ops: []kadm.AlterClientQuotaOp{{Key: key, Value: value}}}
	results, err := r.admin().AlterClientQuotas(patient(r.t), []kadm.AlterClientQuotaEntry{entry})
	must(r.t, errors.Join(err, results[0].Err))
}

// mustKeepRate repeats work on three goroutines. It leaves out the first seconds, in which what was saved up is spent.
func mustKeepRate(t *testing.T, want float64, work func(ctx context.Context, worker int) int) {
	var done atomic.Int64
	for worker := range 3 {
		go func() {
			for t.Context().Err() == nil {
				done.Add(int64(work(t.Context(), worker)))
			}
		}()
	}
	time.Sleep(3 * time.Second)
	before, began := done.Load(), time.Now()
	time.Sleep(10 * time.Second)
	rate := float64(done.Load()-before) / time.Since(began).Seconds()
	if t.Logf("%.0f a second, at a quota of %.0f", rate, want); math.Abs(rate/want-1) > 0.1 {
		t.Fail()
	}
}

func TestQuotasHold(t *testing.T) {
	r := format(t, secured(MutualTLS, 1))
	r.amend(r.Node(1), Settings{"allow.everyone.if.no.acl.found": "true"})
	must(t, r.Start())
	r.createTopic("orders", 1, nil)
	const rate, size = 500_000, 10_000
	r.setQuota("user", "CN=writer", "producer_byte_rate", rate)
	r.setQuota("client-id", "reader", "consumer_byte_rate", rate)
	r.setQuota("user", "CN=busy", "request_percentage", 1)
	r.setQuota("user", "CN=maker", "controller_mutation_rate", 1)
	clients := func(options ...kgo.Opt) []*kgo.Client {
		options = append(options, kgo.DefaultProduceTopic("orders"), kgo.ProducerBatchCompression(kgo.NoCompression()))
		return []*kgo.Client{r.client(options...), r.client(options...), r.client(options...)}
	}
	write := func(ctx context.Context, client *kgo.Client) error {
		return client.ProduceSync(ctx, kgo.SliceRecord(make([]byte, size))).FirstErr()
	}
	for free, i := clients(kgo.ProducerLinger(0))[0], 0; i < 400; i++ {
		must(t, write(patient(t), free))
	}

	t.Run("partitions", func(t *testing.T) {
		create := func(topic string) *kmsg.CreateTopicsResponse {
			request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 60, ReplicationFactor: 1}}}
			response, err := Ask(patient(t), r.Node(1).BrokerAddr, request, r.as("maker"))
			must(t, err)
			return response.(*kmsg.CreateTopicsResponse)
		}
		if first := create("first"); first.Topics[0].ErrorCode != 0 || first.ThrottleMillis < 50_000 {
			t.Errorf("the first topic gave %+v", first)
		}
		mustBe(t, kerr.ErrorForCode(create("second").Topics[0].ErrorCode), kerr.ThrottlingQuotaExceeded)
	})
	t.Run("time", func(t *testing.T) {
		busy, ctx := r.client(r.as("busy")).SeedBrokers()[0], patient(t)
		for throttle := int32(0); throttle == 0; {
			response, err := busy.Request(ctx, kmsg.NewPtrFetchRequest())
			must(t, err)
			throttle = response.(*kmsg.FetchResponse).ThrottleMillis
		}
	})
	t.Run("bytes", func(t *testing.T) {
		t.Run("written", func(t *testing.T) {
			t.Parallel()
			writers := clients(r.as("writer"), kgo.ProducerLinger(0))
			mustKeepRate(t, rate, func(ctx context.Context, worker int) int {
				if write(ctx, writers[worker]) != nil {
					return 0
				}
				return size
			})
		})
		t.Run("read", func(t *testing.T) {
			t.Parallel()
			readers := clients(kgo.ClientID("reader"), kgo.ConsumeTopics("orders"), kgo.FetchMaxPartitionBytes(5*size))
			mustKeepRate(t, rate, func(ctx context.Context, worker int) int { return size * readers[worker].PollFetches(ctx).NumRecords() })
		})
	})
	t.Run("connections", func(t *testing.T) {
		r.setQuota("ip", "127.0.0.1", "connection_creation_rate", 20)
		options := r.AsAdmin(r.Node(1).BrokerAddr)
		mustKeepRate(t, 20, func(ctx context.Context, _ int) int {
			if _, err := Ask(ctx, r.Node(1).BrokerAddr, &kmsg.MetadataRequest{}, options...); err != nil {
				return 0
			}
			return 1
		})
	})
}
