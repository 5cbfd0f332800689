package process

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	. "ottla.dev/e2e/harness"
)

func TestDeletingASCRAMCredentialEndsItsSessions(t *testing.T) {
	r := start(t, secured(SCRAM, 1))
	alterCredentials := func(deletions []kadm.DeleteSCRAM, upsertions []kadm.UpsertSCRAM) {
		results, err := r.admin().AlterUserSCRAMs(patient(t), deletions, upsertions)
		must(t, errors.Join(err, results.Error()))
	}
	// A client reconnects by itself, so each has a password that is valid only until the next change.
	connect := func(password string) (sendRequest func() error) {
		alterCredentials(nil, []kadm.UpsertSCRAM{{User: "alice", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}})
		client, err := kgo.NewClient(kgo.SeedBrokers(r.Node(1).BrokerAddr), kgo.DialTLSConfig(r.Authority.Config()),
			kgo.SASL(scram.Auth{User: "alice", Pass: password}.AsSha512Mechanism()))
		must(t, err)
		t.Cleanup(client.Close)
		sendRequest = func() error {
			_, err := kmsg.NewPtrMetadataRequest().RequestWith(patient(t), client.SeedBrokers()[0])
			return err
		}
		must(t, Await("a login", func(context.Context) error { return sendRequest() }))
		return sendRequest
	}

	active, idle := connect("first"), connect("second")
	connect("third")
	must(t, errors.Join(active(), idle()))

	alterCredentials([]kadm.DeleteSCRAM{{User: "alice", Mechanism: kadm.ScramSha512}}, nil)
	must(t, Await("the end of the session", func(context.Context) error {
		if active() == nil {
			return errors.New("a connection of the deleted user is served")
		}
		return nil
	}))

	connect("fourth")
	if idle() == nil {
		t.Fatal("a connection of the deleted user is served as the new user of the same name")
	}
}

func TestRevokedCertificateIsRefusedOnOpenConnections(t *testing.T) {
	r, revokedUsers := format(t, secured(MutualTLS, 1)), writeFile(t, "")
	r.amend(r.Node(1), Settings{"ottla.ssl.revoked.users.location": revokedUsers})
	must(t, r.Start())
	// Metadata needs no ACL.
	sendRequest := func(client *kgo.Client) error {
		_, err := kmsg.NewPtrMetadataRequest().RequestWith(patient(t), client.SeedBrokers()[0])
		return err
	}
	alice, bob := r.client(r.as("alice")), r.client(r.as("bob"))
	must(t, errors.Join(sendRequest(alice), sendRequest(bob)))

	must(t, os.WriteFile(revokedUsers, []byte("CN=alice\nCN=b\n"), 0o600))
	must(t, Await("the end of the connection", func(context.Context) error {
		if sendRequest(alice) == nil {
			return errors.New("a revoked user is served")
		}
		return nil
	}))
	if sendRequest(r.client(r.as("alice"))) == nil {
		t.Fatal("a revoked user is served on a new connection")
	}
	must(t, sendRequest(bob))
}
