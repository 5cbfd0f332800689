package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	. "ottla.dev/e2e/harness"
)

func TestABrokerWithoutOAuthKeysIsNotReadyAndRejectsNoToken(t *testing.T) {
	r, key, jwksPath := format(t, combined(1)), newSigningKey(t), filepath.Join(t.TempDir(), "jwks.json")
	node, oauthAddr := r.Node(1), fmt.Sprint("127.0.0.1:", FreePorts(1))
	listeners := fmt.Sprintf("BROKER://%s,OAUTH://%s,CONTROLLER://%s", node.BrokerAddr, oauthAddr, node.ControllerAddr)
	must(t, os.WriteFile(jwksPath, []byte(`{"keys": []}`), 0o600))
	r.amend(node, Settings{
		"listeners": listeners, "advertised.listeners": listeners, "inter.broker.listener.name": "BROKER",
		"listener.security.protocol.map":     "BROKER:PLAINTEXT,OAUTH:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
		"sasl.enabled.mechanisms":            "OAUTHBEARER",
		"sasl.oauthbearer.jwks.endpoint.url": "file:" + jwksPath, "sasl.oauthbearer.jwks.endpoint.refresh.ms": "200",
		"sasl.oauthbearer.expected.issuer": "issuer", "sasl.oauthbearer.expected.audience": "kafka",
	})
	must(t, r.Start())
	r.createTopic("plaintext", 1, nil)
	logIn := func() error {
		_, err := Ask(patient(t), oauthAddr, &kmsg.MetadataRequest{}, kgo.SASL(oauth.Auth{Token: key.token(nil)}.AsMechanism()))
		return err
	}
	getReadiness := func(ctx context.Context) error {
		_, err := node.Get(ctx, "/readyz")
		return err
	}

	mustMatch(t, fmt.Sprint(getReadiness(patient(t))), "503.*jwks.endpoint.url")
	var networkError net.Error
	if err := logIn(); err == nil || errors.Is(err, kerr.SaslAuthenticationFailed) || errors.As(err, &networkError) && networkError.Timeout() {
		t.Fatalf("expected a disconnect, got %v", err)
	}
	mustMatch(t, readText(node.LogFile()), "no keys have been loaded")

	jwks := fmt.Sprintf(`{"keys": [{"kty": "RSA", "kid": %q, "n": %q, "e": "AQAB"}]}`, key.id, base64URL(key.N.Bytes()))
	must(t, os.WriteFile(jwksPath, []byte(jwks), 0o600))
	must(t, r.Await("readiness", getReadiness))
	must(t, logIn())
}
