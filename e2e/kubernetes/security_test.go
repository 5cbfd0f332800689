package kubernetes

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ottla.dev/e2e/harness"
)

const (
	threeNodes = "cluster: demo, roles: [controller, broker], storage: {size: 1Gi}"
	denied     = "TOPIC_AUTHORIZATION_FAILED"
	badLogin   = "SASL_AUTHENTICATION_FAILED"
)

func TestSecurity(t *testing.T) {
	needLab(t)
	t.Parallel()
	n := newNamespace(t)
	n.apply(object("KafkaCluster", "demo", "listeners: [{name: tls, port: 9093}, {name: mutual, port: 9094, authentication: MutualTLS}]") +
		object("NodePool", "demo", threeNodes) + "---\n" + n.file("examples/topic.yaml") + object("KafkaTopic", "other", "clusterRef: {name: demo}"))
	n.awaitHealthy()
	n.awaitCondition("kafkatopic/other", "Ready", "True")
	byPassword, byCertificate := n.addUser("till", "quotas: {requestPercent: 50}"), n.addUser("kiosk", "authentication: {type: MutualTLS}")

	n.step("a user's Secret works as it is", func(n namespace) {
		for _, user := range []files{byPassword, byCertificate} {
			n.mustWorkInOtherClients(user)
			n.must(produce(n.user(user), "payments"))
			n.mustBeRefused(n.user(user), "other", denied)
		}
		quotas, err := kadm.NewClient(n.client(n.secret("demo-admin"))).DescribeClientQuotas(n.t.Context(), false, nil)
		n.must(err)
		n.mustMatch(fmt.Sprint(quotas), "user=till.*request_percentage=50")
	})
	n.step("a password of one's own changes, and a deleted user is revoked", testPasswords)
	n.step("a deleted user's certificate has no access when the name is reused", testReusedName)
	n.step("users are restored without owner references", testRestoredUsers)
	n.step("tenants", testTenants)
	n.step("mistakes in a KafkaTopic delete nothing", testTopicMistakes)
	n.step("a size that no volume reached is reverted", func(n namespace) {
		n.patch("onp/demo", `{"storage":{"size":"50Ti"}}`)
		n.await("the claim template", "statefulset/demo", "{..storage}", "50Ti")
		n.patch("onp/demo", `{"storage":{"size":"1Mi"}}`)
		n.awaitCondition("onp/demo", "Stalled", "True ChangeBlocked: .*has 1Gi")
		n.patch("onp/demo", `{"storage":{"size":"1Gi"}}`)
		n.awaitCondition("onp/demo", "Ready", "True")
		n.await("the claim template", "statefulset/demo", "{..storage}", "1Gi")
	})
	n.step("eligible leader replicas are enabled", testEnablingELR)
	n.step("no client can act as a node", func(n namespace) { n.mustKeepNodesApart(byCertificate) })

	orders, pods := n.startOrders("demo-admin"), n.versions()
	n.step("a lost identity is rebuilt", func(n namespace) {
		clusterID := n.get(cluster, "{.status.clusterId}")
		n.kubectl("delete", "configmap/demo-identity")
		n.patch(cluster, `{"rebalance":{"imbalancePercent":11}}`) // An edit starts a pass at once.
		n.awaitHealthy()
		n.mustMatch(n.get("configmap/demo-identity", "{.data}"), regexp.QuoteMeta(clusterID))
	})
	n.step("lost authorities stall until they are restored", func(n namespace) {
		const keyStores = `{.data.node\.pem} {.data.server\.pem}`
		n.apply(object("KafkaUser", "visitor", "clusterRef: {name: demo}, authentication: {type: MutualTLS}"))
		n.awaitCondition("oku/visitor", "Ready", "True")
		backup, certificates := n.kubectl("get", "secret/demo-authorities", "-o", "yaml"), n.get("secret/demo-certificates", keyStores)
		n.kubectl("delete", "secret/demo-authorities")
		n.awaitCondition(cluster, "Stalled", "True AuthoritiesLost")
		n.awaitCondition(cluster, "Available", "True")
		n.awaitCondition("oku/kiosk", "Ready", "True")
		n.must(produce(n.user(byPassword), "payments"))
		n.must(produce(n.user(byCertificate), "payments"))
		n.kubectl("delete", "oku/visitor")
		n.must(harness.Await("the revocation of CN=visitor", func(context.Context) error {
			if revoked := n.secret("demo-certificates")["revoked-users.txt"]; !bytes.Contains(revoked, []byte("CN=visitor\n")) {
				return fmt.Errorf("the revoked users are %q", revoked)
			}
			return nil
		}))
		_, err := n.try(backup, "create", "-f", "-")
		n.must(err)
		n.awaitHealthy()
		n.mustEqual(n.get("secret/demo-certificates", keyStores), certificates)
	})
	n.step("the authorities are replaced", func(n namespace) {
		started, old := time.Now(), n.secret("demo-certificates")
		n.patch(cluster, `{"tls":{"replaceToken":"1"}}`)
		n.awaitHealthy()
		n.t.Logf("replaced in %.1f s", time.Since(started).Seconds())
		if bytes.Contains(n.secret("demo-certificates")["nodes-ca.crt"], old["nodes-ca.crt"]) {
			n.t.Fatal("the nodes still trust their old authority")
		}
		// Neither has read its files again.
		n.must(produce(n.user(byPassword), "payments"))
		n.must(produce(n.user(byCertificate), "payments"))
		n.mustWorkInOtherClients(byPassword)
	})
	n.step("and again, by one of the user's", func(n namespace) {
		own := newAuthority("company")
		n.putSecret("company", own.files)
		n.patch(cluster, `{"tls":{"caSecret":"company","caOverlap":"0s"}}`)
		n.awaitHealthy()
		n.mustEqual(string(n.secret("kiosk")["ca.crt"]), string(own.files["ca.crt"]))
		n.must(produce(n.user(n.secret("kiosk")), "payments"))
		n.must(produce(n.user(byPassword), "payments"))
		n.mustBeRefused(n.user(byCertificate), "payments", "tls|EOF|closed|reset|broken pipe")

		// Its owner can sign any name.
		forged := n.secret("kiosk")
		maps.Copy(forged, own.issue(pkix.Name{CommonName: "node", Organization: []string{"ottla"}}))
		n.mustBeRefused(n.user(forged), "payments", denied)
		n.mustKeepNodesApart(forged)
	})
	orders.finish()
	n.mustEqual(n.versions(), pods)

	n.step("lost authorities are replaced on request", func(n namespace) {
		n.kubectl("delete", "secret/demo-authorities")
		n.patch(cluster, `{"tls":{"replaceToken":"2"}}`)
		n.awaitHealthy()
		n.awaitProduce(n.user(n.secret("till")), "payments")
	})

	n.step("no secret is shown", func(n namespace) {
		shown := n.kubectl("get", "ottla,events,configmaps,pods", "-o", "yaml") + n.kubectl("logs", "--selector=ottla.dev/cluster", "--tail=-1") +
			n.kubectl("logs", "--namespace=ottla-system", operatorPods, "--tail=-1")
		for _, secret := range []string{string(byPassword["password"]), "first-password", "PRIVATE KEY"} {
			n.mustEqual(fmt.Sprint(strings.Count(shown, secret)), "0")
		}
	})
}

func (n namespace) client(data files, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(n.user(data).With(append(options, kgo.RequestRetries(0))...)...)
	n.must(err)
	n.t.Cleanup(client.Close)
	return client
}

// mustWorkInOtherClients writes with Java and reads with librdkafka.
func (n namespace) mustWorkInOtherClients(user files) {
	n.t.Helper()
	directory, record := n.save(user), fmt.Sprint("sent-", time.Now().UnixNano())
	_, err := harness.Run(record, harness.Kafka.Program(), "console-producer", "--topic", "payments", "--sync",
		"--bootstrap-server", string(user["bootstrap.servers"]), "--command-config", filepath.Join(directory, "client.properties"))
	n.must(err)
	read, err := harness.Run("", "env", "--chdir", directory, "kcat", "-F", "librdkafka.properties", "-C", "-t", "payments", "-e")
	n.must(err)
	n.mustMatch(read.Stdout, record)
}

func testPasswords(n namespace) {
	n.putSecret("chosen", files{"password": []byte("first-password \"\\é\n")})
	first := n.addUser("picky", "authentication: {passwordSecretRef: {name: chosen, key: password}}")
	n.mustWorkInOtherClients(first)
	n.putSecret("chosen", files{"password": []byte("second")})
	n.await("the password", "secret/picky", "{.data.password}", "^c2Vjb25k$")
	n.mustBeRefused(n.user(first), "payments", badLogin)

	second := n.secret("picky")
	n.awaitProduce(n.user(second), "payments")
	connected, record := n.client(second, kgo.DisableIdempotentWrite()), func() *kgo.Record { return &kgo.Record{Topic: "payments", Key: []byte("k")} }
	n.must(connected.ProduceSync(n.t.Context(), record()).FirstErr())
	n.kubectl("delete", "kafkauser/picky", "--timeout=1m")
	n.mustBeRefused(n.user(second), "payments", badLogin)
	// The broker closes the connection, and the client cannot log in again.
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Second)
	defer cancel()
	n.mustMatch(fmt.Sprint(connected.ProduceSync(ctx, record()).FirstErr()), badLogin+"|"+denied+"|deadline exceeded")
	n.kubectl("wait", "--for=delete", "secret/picky")
}

func testReusedName(n namespace) {
	const spec = "authentication: {type: MutualTLS}"
	old := n.addUser("reused", spec)
	n.awaitProduce(n.user(old), "payments")
	connected := n.client(old).Broker(0)
	describeTopic := func() error {
		request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("payments")}}}
		response, err := request.RequestWith(n.t.Context(), connected)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	n.must(describeTopic())
	n.kubectl("delete", "oku/reused", "--timeout=1m")
	n.kubectl("wait", "--for=delete", "secret/reused")

	n.awaitProduce(n.user(n.addUser("reused", spec)), "payments")
	n.mustEqual(n.get("oku/reused", "{.status.principal}"), "User:CN=reused_2")
	if describeTopic() == nil {
		n.t.Fatal("the old certificate has the new user's ACLs")
	}
	n.must(harness.Await("the broker to refuse the old certificate", func(context.Context) error {
		if err := describeTopic(); err == nil || errors.Is(err, kerr.TopicAuthorizationFailed) {
			return fmt.Errorf("it is still served, with the error %v", err)
		}
		return nil
	}))
}

// testRestoredUsers does what Velero does: it creates the Secret without owner references, and then the KafkaUser.
func testRestoredUsers(n namespace) {
	original := n.addUser("restored", "")
	var backup map[string]any
	n.must(json.Unmarshal([]byte(n.kubectl("get", "secret/restored", "-o", "json")), &backup))
	delete(backup["metadata"].(map[string]any), "ownerReferences")
	manifest, err := json.Marshal(backup)
	n.must(err)
	n.kubectl("delete", "oku/restored", "--timeout=1m")
	n.kubectl("wait", "--for=delete", "secret/restored")

	_, err = n.try(string(manifest), "create", "-f", "-")
	n.must(err)
	n.addUser("restored", "")
	n.awaitProduce(n.user(original), "payments")
	n.mustEqual(n.get("secret/restored", "{.metadata.ownerReferences[*].uid}"), n.get("oku/restored", "{.metadata.uid}"))
}

// testEnablingELR turns the feature off, as it is in a cluster that was joined.
func testEnablingELR(n namespace) {
	const safeDowngrade = 2
	request := kmsg.NewPtrUpdateFeaturesRequest()
	request.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "eligible.leader.replicas.version", UpgradeType: safeDowngrade}}
	response, err := request.RequestWith(n.t.Context(), n.client(n.secret("demo-admin")))
	n.must(err)
	n.must(kerr.ErrorForCode(response.ErrorCode))
	n.await("the event", "events", "{.items[*].reason}", "EnableElr")
	n.awaitHealthy()
}

func testTenants(n namespace) {
	shop, bank := newNamespace(n.t), newNamespace(n.t)
	reference := "clusterRef: {name: demo, namespace: " + n.name + "}, "
	shop.apply(strings.ReplaceAll(n.file("examples/tenant.yaml"), "namespace: kafka", "namespace: "+n.name))
	shop.awaitCondition("kafkauser/web", "Stalled", "True NamespaceNotAllowed")
	shop.awaitCondition("kafkatopic/shop.carts", "Stalled", "True NamespaceNotAllowed")

	n.patch(cluster, fmt.Sprintf(`{"tenants":[{"namespace":%q,"prefix":"shop."},{"namespace":%q,"limits":{"partitions":2,"quotas":{"requestPercent":33}}}]}`, shop.name, bank.name))
	bank.putSecret("taken", files{"mine": []byte("x")})
	bank.apply(object("KafkaUser", "web", reference) +
		object("KafkaUser", "reader", reference+"access: [{role: Consumer, topic: shop.carts}]") +
		object("KafkaUser", "copier", reference+"authentication: {passwordSecretRef: {name: demo-admin, key: password}}") +
		object("KafkaUser", "taken", reference) +
		object("KafkaUser", "greedy", reference+"quotas: {requestPercent: 34}") +
		object("KafkaTopic", "wide", reference+"partitions: 3, topicName: "+bank.name+".wide") +
		object("KafkaTopic", "shop.carts", reference+"deletionPolicy: Delete"))
	shop.awaitCondition("kafkatopic/shop.carts", "Ready", "True")
	shop.awaitCondition("kafkauser/web", "Ready", "True")
	bank.awaitCondition("kafkauser/web", "Ready", "True")
	bank.awaitCondition("kafkauser/reader", "Stalled", "True NameNotAllowed")
	bank.awaitCondition("kafkauser/copier", "Ready", "False WaitingForSecret")
	bank.awaitCondition("kafkauser/taken", "Stalled", "True NameConflict")
	bank.awaitCondition("kafkatopic/shop.carts", "Stalled", "True NameNotAllowed")
	bank.awaitCondition("oku/greedy", "Stalled", "True LimitExceeded")
	bank.awaitCondition("okt/wide", "Stalled", "True LimitExceeded")
	bank.kubectl("delete", "kafkatopic/shop.carts")
	n.mustEqual(bank.get("secrets", "{.items[*].metadata.name} {..mine}"), "taken web eA==")
	if granted := n.get("configmap/demo-users", "{.data}"); regexp.MustCompile(`\.(taken|copier)`).MatchString(granted) {
		n.t.Fatalf("a KafkaUser without a usable Secret owns its principal: %s", granted)
	}

	ofShop := n.user(shop.secret("web"))
	n.awaitProduce(ofShop, "shop.carts")
	n.mustBeRefused(ofShop, "payments", denied)
	n.mustBeRefused(n.user(bank.secret("web")), "shop.carts", denied)

	ofBank := n.user(bank.secret("web"))
	bank.kubectl("delete", "kafkauser/web", "--wait=false")
	_, _ = bank.try("", "patch", "kafkauser/web", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`) // It may be gone.
	n.mustBeRefused(ofBank, "shop.carts", badLogin)
	n.patch(cluster, `{"tenants":null}`)
	// A client whose connection is closed in the middle of a write would retry until its timeout.
	shop.awaitCondition("oku/web", "Stalled", "True NamespaceNotAllowed")
	n.mustBeRefused(ofShop, "shop.carts", badLogin)
}

// mustKeepNodesApart tries a client's certificate on the ports between nodes, and the administrator as a follower.
func (n namespace) mustKeepNodesApart(user files) {
	n.t.Helper()
	nodes := n.secret("demo-certificates")
	ping := func(certificate, key []byte, port int) error {
		address := fmt.Appendf(nil, "demo-0.%s.svc:%d", n.name, port)
		client := n.client(files{"bootstrap.servers": address, "ca.crt": nodes["nodes-ca.crt"], "tls.crt": certificate, "tls.key": key})
		_, err := kmsg.NewPtrApiVersionsRequest().RequestWith(n.t.Context(), client.SeedBrokers()[0])
		return err
	}
	for _, port := range []int{9090, 9091} {
		n.must(ping(nodes["node.pem"], nodes["node.pem"], port))
		if ping(user["tls.crt"], user["tls.key"], port) == nil || ping(nil, nil, port) == nil {
			n.t.Fatalf("port %d answers a client", port)
		}
	}

	admin := n.client(n.secret("demo-admin"))
	topics, err := kadm.NewClient(admin).ListTopics(n.t.Context(), "payments")
	n.must(err)
	partition := topics["payments"].Partitions[0]
	fetch := kmsg.NewPtrFetchRequest()
	fetch.ReplicaID, fetch.ReplicaState.ID = (partition.Leader+1)%3, (partition.Leader+1)%3
	fetch.Topics = []kmsg.FetchRequestTopic{{TopicID: topics["payments"].ID, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	fetched, err := fetch.RequestWith(n.t.Context(), admin.Broker(int(partition.Leader)))
	n.must(err)
	n.mustMatch(fmt.Sprint(kerr.ErrorForCode(fetched.Topics[0].Partitions[0].ErrorCode)), denied)
}

// TestExpiry stops the operator, so it runs alone.
func TestExpiry(t *testing.T) {
	needLab(t)
	n := newNamespace(t)
	n.apply(object("KafkaCluster", "demo", "") + object("NodePool", "demo", threeNodes) + "---\n" + n.file("examples/topic.yaml"))
	n.awaitHealthy()
	first := n.secret("demo-admin")
	n.patch(cluster, `{"tls":{"certificateLifetime":"20s","caLifetime":"30s"}}`)
	n.awaitHealthy()

	scaleOperator := func(replicas string) {
		n.kubectl("--namespace=ottla-system", "scale", "deployment/ottla-operator", "--replicas="+replicas)
	}
	defer scaleOperator("2")
	scaleOperator("0")
	pods := n.versions()
	end, err := time.Parse(time.RFC3339, n.get(cluster, "{.status.certificatesExpireAt}"))
	n.must(err)
	time.Sleep(time.Until(end.Add(15 * time.Second)))
	expired := n.user(n.secret("demo-admin"))
	_, err = tls.Dial("tcp", expired.Seeds[0], expired.TLS)
	n.mustMatch(fmt.Sprint(err), "expired")

	n.patch(cluster, `{"tls":null}`)
	started := time.Now()
	scaleOperator("1")
	n.awaitHealthy()
	n.must(harness.Await("a write", func(context.Context) error {
		if bytes.Equal(n.secret("demo-admin")["ca.crt"], first["ca.crt"]) {
			return errors.New("the Secret has the first authority")
		}
		return produce(n.user(n.secret("demo-admin")), "payments")
	}))
	t.Logf("writes went on %.1f s after the operator came back", time.Since(started).Seconds())
	n.awaitCondition(cluster, "CertificatesValid", "True")
	n.mustEqual(n.versions(), pods)
}
