package kubernetes

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/credentials"
	"ottla.dev/e2e/harness"
)

// files are those of a Secret.
type files map[string][]byte

func (n namespace) secret(name string) (found files) {
	n.t.Helper()
	n.must(json.Unmarshal([]byte(n.get("secret/"+name, "{.data}")), &found))
	return found
}

func (n namespace) putSecret(name string, data files) {
	n.t.Helper()
	encoded, err := json.Marshal(data)
	n.must(err)
	n.apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, data: %s}", name, encoded))
}

func (n namespace) save(data files) (directory string) {
	directory = n.t.TempDir()
	for name, content := range data {
		n.must(os.WriteFile(filepath.Join(directory, name), content, 0o600))
	}
	return directory
}

func (n namespace) user(data files) credentials.User {
	n.t.Helper()
	user, err := credentials.Read(n.save(data))
	n.must(err)
	return user
}

// addUser makes a KafkaUser of the cluster demo that may write and read payments.
func (n namespace) addUser(name, spec string) files {
	n.t.Helper()
	n.apply(object("KafkaUser", name, "clusterRef: {name: demo}, access: [{role: Producer, topic: payments}, {role: Consumer, topic: payments}], "+spec))
	n.awaitCondition("kafkauser/"+name, "Ready", "True")
	return n.secret(name)
}

// produce writes through every broker that leads a partition of the topic, on new connections.
func produce(user credentials.User, topic string) error {
	client, err := kgo.NewClient(user.With(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RequestRetries(0))...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	topics, err := kadm.NewClient(client).ListTopics(ctx, topic)
	if err = errors.Join(err, topics.Error()); err != nil {
		return err
	}
	var records []*kgo.Record
	for partition := range topics[topic].Partitions {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("paid")})
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func (n namespace) awaitProduce(user credentials.User, topic string) {
	n.t.Helper()
	n.must(harness.Await("a write to "+topic, func(context.Context) error { return produce(user, topic) }))
}

// mustBeRefused waits for the refusal, as a change reaches each broker in its own time.
func (n namespace) mustBeRefused(user credentials.User, topic, why string) {
	n.t.Helper()
	n.must(harness.Await("a refusal with "+why, func(context.Context) error {
		if err := produce(user, topic); err == nil || !regexp.MustCompile(why).MatchString(err.Error()) {
			return fmt.Errorf("the answer is %v", err)
		}
		return nil
	}))
}

// authority stands for a user's own, or cert-manager's.
type authority struct {
	*harness.Authority
	files files
}

func forAMonth(certificate *x509.Certificate) { certificate.NotAfter = time.Now().AddDate(0, 1, 0) }

func newAuthority(name string) authority {
	ca := harness.NewAuthority(forAMonth, func(certificate *x509.Certificate) { certificate.Subject.CommonName = name })
	return authority{ca, secretOf(ca.Identity, ca)}
}

func (a authority) issue(subject pkix.Name, hosts ...string) files {
	return secretOf(a.Issue("", forAMonth, func(certificate *x509.Certificate) {
		certificate.Subject, certificate.IPAddresses, certificate.DNSNames = subject, nil, nil
		for _, host := range hosts {
			if address := net.ParseIP(host); address != nil {
				certificate.IPAddresses = append(certificate.IPAddresses, address)
			} else {
				certificate.DNSNames = append(certificate.DNSNames, host)
			}
		}
	}), a.Authority)
}

func secretOf(identity harness.Identity, issuer *harness.Authority) files {
	return files{"tls.crt": []byte(identity.CertPEM), "tls.key": []byte(identity.KeyPEM), "ca.crt": []byte(issuer.CertPEM)}
}
