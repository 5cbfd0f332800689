package kubernetes

import (
	"context"
	"crypto/x509/pkix"
	"flag"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

var migrations = flag.Bool("migrations", false, "also take over Apache Kafka, which takes minutes")

// startKafka runs three Apache Kafka nodes beside Kubernetes, with mutual TLS, SCRAM and ACLs, as examples/join.yaml
// describes them. It returns that manifest with their addresses, and a function that stops them.
func (n namespace) startKafka() (manifest string, stop func()) {
	probe, err := net.Dial("udp", n.kubectl("get", "nodes", "-o", "jsonpath={.items[0].status.addresses[0].address}")+":1")
	n.must(err)
	host := probe.LocalAddr().(*net.UDPAddr).IP.String()
	n.must(probe.Close())
	address := func(id, port int) string { return fmt.Sprint(host, ":", id*10000+port) }
	all := func(port int) string { return address(1, port) + "," + address(2, port) + "," + address(3, port) }

	ca := newAuthority("kafka")
	own := ca.issue(pkix.Name{CommonName: "kafka"}, host)
	n.putSecret("kafka-ca", ca.files)
	// Like any client that outlives the move, it knows a broker of each kind.
	bootstrap := fmt.Appendf(nil, "%s,demo-bootstrap.%s.svc:9093", all(9093), n.name)
	n.putSecret("app", files{"bootstrap.servers": bootstrap, "ca.crt": ca.files["ca.crt"], "username": []byte("app"), "password": []byte("secret")})

	var voters []string
	for id := 1; id <= 3; id++ {
		voters = append(voters, fmt.Sprintf("%d@%s:ZGlyZWN0b3J5LW9mLW5v%dQ", id, address(id, 9090), id))
	}
	ctx, cancel := context.WithCancel(n.t.Context())
	ended := make(chan error)
	for id := 1; id <= 3; id++ {
		directory := n.save(files{"keys.pem": slices.Concat(own["tls.key"], own["tls.crt"]), "ca.crt": ca.files["ca.crt"]})
		file := filepath.Join(directory, "server.properties")
		n.must(os.WriteFile(file, fmt.Appendf(nil, kafkaProperties, id, directory, address(id, 9090), address(id, 9091), address(id, 9093), all(9090), n.name), 0o600))
		log, err := os.Create(fmt.Sprintf("target/kube/kafka-%d.log", id))
		n.must(err)
		go func() {
			defer log.Close()
			_, err := harness.Run("", harness.Kafka.Program(), "format", "-t", "b3R0bGEtcGVlci0wMDAwMQ", "-c", file, "--initial-controllers", strings.Join(voters, ","),
				"--feature", "share.version=0", "--feature", "streams.version=0", "--add-scram", "SCRAM-SHA-512=[name=app,password=secret]")
			if err == nil {
				server := harness.Command(ctx, harness.Kafka.Program(), "serve", file)
				server.Env = append(os.Environ(), "KAFKA_HEAP_OPTS=-Xmx512M", "KAFKA_OPTS=-XX:TieredStopAtLevel=1")
				server.Stdout, server.Stderr = log, log
				err = server.Run()
			}
			if ctx.Err() == nil {
				n.t.Errorf("Kafka node %d ended, see %s: %v", id, log.Name(), err)
			}
			ended <- err
		}()
	}
	stop = func() {
		cancel()
		for ; len(voters) > 0; voters = voters[1:] {
			<-ended
		}
	}
	n.t.Cleanup(stop)
	manifest = n.file("examples/join.yaml")
	for id := 1; id <= 3; id++ {
		manifest = strings.ReplaceAll(manifest, fmt.Sprintf("kafka-%d.example.com:", id), fmt.Sprint(host, ":", id))
	}
	return manifest, stop
}

const kafkaProperties = `
node.id=%[1]d
process.roles=broker,controller
log.dirs=%[2]s/data
listeners=CONTROLLER://%[3]s,INTERNAL://%[4]s,SASL_SSL://%[5]s
listener.security.protocol.map=CONTROLLER:SSL,INTERNAL:SSL,SASL_SSL:SASL_SSL
controller.listener.names=CONTROLLER
inter.broker.listener.name=INTERNAL
controller.quorum.bootstrap.servers=%[6]s,demo-quorum.%[7]s.svc:9090
ssl.keystore.type=PEM
ssl.keystore.location=%[2]s/keys.pem
ssl.truststore.type=PEM
ssl.truststore.location=%[2]s/ca.crt
ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:CN=kafka;User:CN=node,O=ottla;User:app
default.replication.factor=3
min.insync.replicas=2
log.retention.hours=8760
`

// TestTakingOverKafka follows docs/kubernetes-migrating.md.
func TestTakingOverKafka(t *testing.T) {
	if !*migrations {
		t.Skip("run with -migrations")
	}
	needLab(t)
	n := newNamespace(t)
	manifest, stopKafka := n.startKafka()
	// Super users stay behind with the old nodes, so the application needs ACLs.
	n.must(harness.Await("Apache Kafka", func(ctx context.Context) error { return grantAll(ctx, n.client(n.secret("app")), "User:app") }))
	orders := n.startOrders("app")
	mustBeOn := func(n namespace, brokers, voters string) {
		n.awaitHealthy()
		n.mustEqual(n.get(cluster, "{.status.quorum.voters}"), voters)
		n.awaitLayout("replicas on "+brokers, func(l layout) error {
			holders := map[int32]bool{}
			for _, partition := range l.Topics["orders"].Partitions {
				for _, broker := range partition.Replicas {
					holders[broker] = true
				}
			}
			if found := fmt.Sprint(slices.Sorted(maps.Keys(holders))); found != brokers {
				return fmt.Errorf("they are on %s", found)
			}
			return nil
		})
		orders.mustProgress()
	}
	const ourBrokers, ourVoters = "[2000 2001 2002]", "[1000,1001,1002]"

	n.step("what would lose records stalls", func(n namespace) {
		n.apply(regexp.MustCompile(`(?s)^.*?---`).ReplaceAllLiteralString(n.file("examples/cluster.yaml"), manifest+"---"))
		n.awaitCondition(cluster, "Stalled", "True InvalidConfig: .*log.retention.hours=8760")
	})
	n.step("take over", func(n namespace) {
		n.patch(cluster, `{"config":{"log.retention.hours":"8760"}}`)
		mustBeOn(n, ourBrokers, ourVoters)
	})
	n.step("hand back", func(n namespace) {
		n.patch(cluster, `{"join":{"direction":"HandBack"}}`)
		mustBeOn(n, "[1 2 3]", "[1,2,3]")
		n.mustEqual(n.kubectl("get", "pods", "--selector=ottla.dev/cluster", "-o", "name"), "")
	})
	n.step("take over for good", func(n namespace) {
		n.patch(cluster, `{"join":{"direction":"TakeOver"}}`)
		mustBeOn(n, ourBrokers, ourVoters)
		stopKafka()
		started := time.Now()
		n.patch(cluster, `{"join":null}`)
		n.await("the join to end", "configmap/demo-identity", "{.data}", `spec\\": null`)
		mustBeOn(n, ourBrokers, ourVoters)
		n.t.Logf("the join ended in %.1f s", time.Since(started).Seconds())
		if strings.Contains(string(n.secret("demo-brokers-certificates")["nodes-ca.crt"]), string(n.secret("kafka-ca")["tls.crt"])) {
			n.t.Fatal("the old nodes' authority still opens the ports between nodes")
		}
	})
	said := orders.finish()
	t.Log(said[strings.LastIndex(said, "wrote"):])
}

func grantAll(ctx context.Context, client *kgo.Client, principal string) error {
	acls := kadm.NewACLs().Allow(principal).AllowHosts("*").Topics("*").Operations(kadm.OpAll).ResourcePatternType(kadm.ACLPatternLiteral)
	results, err := kadm.NewClient(client).CreateACLs(ctx, acls)
	if err != nil {
		return err
	}
	return results[0].Err
}
