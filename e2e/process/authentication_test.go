package process

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	. "ottla.dev/e2e/harness"
)

const password = "alice-secret"

func secured(security Security, ids ...int32) Spec {
	spec := combined(ids...)
	spec.Security = security
	return spec
}

func propertiesText(all ...Settings) (text string) {
	for _, settings := range all {
		for _, key := range slices.Sorted(maps.Keys(settings)) {
			text += key + "=" + settings[key] + "\n"
		}
	}
	return text
}

// amend adds to a node's file, where the later of two lines wins.
func (r rig) amend(node *Node, settings ...Settings) {
	must(r.t, os.WriteFile(node.ConfigFile(), []byte(readText(node.ConfigFile())+propertiesText(settings...)), 0o600))
}

// allow lets principals do anything to a topic, and to the group of its name.
func (r rig) allow(topic string, principals ...string) {
	r.t.Helper()
	results, err := r.admin().CreateACLs(patient(r.t), kadm.NewACLs().Allow(principals...).AllowHosts("*").Topics(topic).Groups(topic).
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))
	must(r.t, errors.Join(err, results[0].Err))
}

// setPassword gives a user both kinds of SCRAM credential.
func (r rig) setPassword(user string) {
	r.t.Helper()
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		results, err := r.admin().AlterUserSCRAMs(patient(r.t), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
		must(r.t, errors.Join(err, results.Error()))
	}
}

// seesLogins tells whether a client is let in at addr, and then as someone who may describe the topic logins.
func seesLogins(t *testing.T, addr string, options ...kgo.Opt) error {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("logins")}}}
	response, err := Ask(patient(t), addr, request, options...)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.MetadataResponse).Topics[0].ErrorCode)
}

func openssl(t *testing.T, args string) {
	t.Helper()
	_, err := Run("", "openssl", strings.Fields(args)...)
	must(t, err)
}

func TestEveryWayToLogIn(t *testing.T) {
	r, issuer, dir := format(t, secured(SCRAM, 1)), startIssuer(t), t.TempDir()
	node, port := r.Node(1), FreePorts(3)
	at := func(offset int) string { return fmt.Sprint("127.0.0.1:", port+offset) }
	mutual, unencrypted, forTools := at(0), at(1), at(2)
	ca, alice := writeFile(t, r.Authority.CertPEM), r.Authority.Issue("alice")
	openssl(t, fmt.Sprintf("pkcs12 -export -in %s -out %s/keys.p12 -passout pass:store-secret", node.KeyStore(), dir))
	openssl(t, fmt.Sprintf("pkcs8 -topk8 -in %s -out %s/key.pem -passout pass:key-secret", node.KeyStore(), dir))
	_, err := Run("", "keytool", "-J-XX:TieredStopAtLevel=1", "-importcert", "-noprompt", "-file", ca, "-keystore", dir+"/ca.p12", "-storepass", "store-secret")
	must(t, err)
	_, chain, _ := strings.Cut(readText(node.KeyStore()), "-----END PRIVATE KEY-----")
	listeners := fmt.Sprintf("BROKER://%s,MUTUAL://%s,OPEN://%s,CONTROLLER://%s,TOOLS://%s", node.BrokerAddr, mutual, unencrypted, node.ControllerAddr, forTools)
	r.amend(node, issuer.settings, Settings{
		"listeners": listeners, "advertised.listeners": listeners, "controller.listener.names": "CONTROLLER,TOOLS",
		"listener.security.protocol.map": "BROKER:SASL_SSL,MUTUAL:SSL,OPEN:SASL_PLAINTEXT,CONTROLLER:SSL,TOOLS:SASL_SSL",
		"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER", "connections.max.reauth.ms": "2000",
		"listener.name.broker.plain.sasl.jaas.config":       JAAS("plain.Plain", `user_alice="`+password+`"`),
		"listener.name.broker.oauthbearer.sasl.jaas.config": JAAS("oauthbearer.OAuthBearer", issuer.tls),
		"listener.name.open.sasl.enabled.mechanisms":        "PLAIN",
		"listener.name.open.plain.sasl.jaas.config":         JAAS("plain.Plain", `user_alice="`+password+`"`),

		"listener.name.mutual.ssl.client.auth":   "required",
		"listener.name.mutual.ssl.keystore.type": "PKCS12", "listener.name.mutual.ssl.keystore.location": dir + "/keys.p12",
		"listener.name.mutual.ssl.truststore.type": "PKCS12", "listener.name.mutual.ssl.truststore.location": dir + "/ca.p12",
		"listener.name.mutual.ssl.keystore.password": "store-secret", "listener.name.mutual.ssl.truststore.password": "store-secret",
		"listener.name.mutual.ssl.principal.mapping.rules": "RULE:^CN=([a-z]+)$/$1/,DEFAULT",

		"listener.name.tools.sasl.enabled.mechanisms": "SCRAM-SHA-512",
		"listener.name.tools.ssl.keystore.location":   "", "listener.name.tools.ssl.key.password": "key-secret",
		"listener.name.tools.ssl.keystore.key":               strings.ReplaceAll(readText(dir+"/key.pem"), "\n", "\\\r\n  "),
		"listener.name.tools.ssl.keystore.certificate.chain": strings.ReplaceAll(chain, "\n", " "),
	})
	must(t, r.Start())
	r.createTopic("logins", 1, nil)
	r.setPassword("alice")
	const oddName = `User:1.2.840.113549.1.9.1=#1603614062,CN=\ Zoë\, \"Z\"\+1,O=Shop,C=DE`
	r.allow("logins", "User:alice", oddName)

	overTLS := kgo.DialTLSConfig(r.Authority.Config())
	bearing := func(token string) sasl.Mechanism { return oauth.Auth{Token: token}.AsMechanism() }
	withCertificate := func(identity Identity) kgo.Opt { return kgo.DialTLSConfig(r.Authority.Config(identity)) }
	clientFiles := func(sasl func(mechanism string) Settings, common, certificate Settings) (files []string) {
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"} {
			own := Settings{"bootstrap.servers": node.BrokerAddr, "security.protocol": "SASL_SSL", "sasl.mechanism": mechanism}
			files = append(files, writeFile(t, propertiesText(common, own, sasl(mechanism))))
		}
		return append(files, writeFile(t, propertiesText(common, certificate, Settings{"bootstrap.servers": mutual, "security.protocol": "SSL"})))
	}
	roundTrips := func(t *testing.T, files, env []string, command ...string) {
		client := launch(t, env, append(command, files...)...)
		must(t, <-client.exited)
		mustEqual(t, slices.Sorted(slices.Values(strings.Fields(readText(client.stdout)))), slices.Sorted(slices.Values(files)))
	}
	forLibrdkafka := clientFiles(func(mechanism string) Settings {
		if mechanism == "OAUTHBEARER" {
			return Settings{
				"sasl.oauthbearer.method": "oidc", "sasl.oauthbearer.token.endpoint.url": issuer.tokenURL,
				"sasl.oauthbearer.client.id": "alice", "sasl.oauthbearer.client.secret": "secret",
			}
		}
		return Settings{"sasl.username": "alice", "sasl.password": password}
	}, Settings{"ssl.ca.location": ca}, Settings{"ssl.key.location": writeFile(t, alice.KeyPEM), "ssl.certificate.location": writeFile(t, alice.CertPEM)})

	t.Run("Java", func(t *testing.T) {
		files := clientFiles(func(mechanism string) Settings {
			if mechanism == "OAUTHBEARER" {
				return Settings{
					"sasl.jaas.config":                    JAAS("oauthbearer.OAuthBearer", `clientId="alice" clientSecret="secret"`),
					"sasl.login.callback.handler.class":   "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
					"sasl.oauthbearer.token.endpoint.url": issuer.tokenURL,
				}
			}
			module := map[bool]string{true: "plain.Plain", false: "scram.Scram"}[mechanism == "PLAIN"]
			return Settings{"sasl.jaas.config": JAAS(module, `username="alice" password="`+password+`"`)}
		}, Settings{"ssl.truststore.type": "PEM", "ssl.truststore.location": ca}, Settings{"ssl.keystore.type": "PEM", "ssl.keystore.location": writeFile(t, alice.Store())})
		allowed := "JAVA_TOOL_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + issuer.tokenURL
		roundTrips(t, files, []string{"CLASSPATH=" + compileJava(t, "Login"), allowed}, Kafka.Program(), "class", "Login")
	})

	t.Run("librdkafka", func(t *testing.T) {
		roundTrips(t, forLibrdkafka, []string{"PYTHONPATH=../../target/clients/python"}, "python3", "../clients/login.py")
		// Debian's is old enough to send its SCRAM nonce twice.
		listed, err := Run("", "kcat", "-F", forLibrdkafka[2], "-L")
		must(t, err)
		mustMatch(t, listed.Stdout, `topic "logins"`)
	})

	t.Run("franz-go", func(t *testing.T) {
		for _, mechanism := range []sasl.Mechanism{
			plain.Auth{User: "alice", Pass: password}.AsMechanism(), scram.Auth{User: "alice", Pass: password}.AsSha256Mechanism(),
			scram.Auth{User: "alice", Pass: password}.AsSha512Mechanism(), bearing(issuer.key.Load().token(nil)),
		} {
			must(t, seesLogins(t, node.BrokerAddr, overTLS, kgo.SASL(mechanism)))
		}
		must(t, seesLogins(t, mutual, withCertificate(alice)))
		must(t, seesLogins(t, unencrypted, kgo.SASL(plain.Auth{User: "alice", Pass: password}.AsMechanism())))
		response, err := Ask(patient(t), forTools, kmsg.NewPtrDescribeUserSCRAMCredentialsRequest(), r.AsAdmin(node.BrokerAddr)...)
		must(t, err)
		if users := response.(*kmsg.DescribeUserSCRAMCredentialsResponse).Results; len(users) != 2 {
			t.Errorf("the controller's second listener lists the users %v", users)
		}
	})

	t.Run("a subject is spelt as Java spells it", func(t *testing.T) {
		email := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("a@b")}}
		odd := r.Authority.Issue(` Zoë, "Z"+1`, func(c *x509.Certificate) {
			c.Subject.Country, c.Subject.Organization, c.Subject.ExtraNames = []string{"DE"}, []string{"Shop"}, []pkix.AttributeTypeAndValue{email}
		})
		must(t, seesLogins(t, mutual, withCertificate(odd)))
	})

	t.Run("wrong credentials", func(t *testing.T) {
		key, hour := issuer.key.Load(), time.Hour
		body := "." + strings.Split(key.token(nil), ".")[1]
		mac := hmac.New(sha256.New, []byte("known to all"))
		mac.Write([]byte(tokenPart(claims{"alg": "HS256", "kid": "shared"}) + body))
		for name, mechanism := range map[string]sasl.Mechanism{
			"a wrong password":       plain.Auth{User: "alice", Pass: "guess-secret"}.AsMechanism(),
			"acting as another":      plain.Auth{Zid: AdminUser, User: "alice", Pass: password}.AsMechanism(),
			"a wrong proof":          scram.Auth{User: "alice", Pass: "guess-secret"}.AsSha512Mechanism(),
			"an unknown user":        scram.Auth{User: "bob\nERROR", Pass: password}.AsSha256Mechanism(),
			"an expired token":       bearing(key.token(claims{"exp": time.Now().Add(-hour).Unix()})),
			"an early token":         bearing(key.token(claims{"nbf": time.Now().Add(hour).Unix()})),
			"a token with no end":    bearing(key.token(claims{"exp": nil})),
			"another audience":       bearing(key.token(claims{"aud": "mail"})),
			"no audience":            bearing(key.token(claims{"aud": nil})),
			"another issuer":         bearing(key.token(claims{"iss": "other"})),
			"no subject":             bearing(key.token(claims{"sub": nil})),
			"another key of that id": bearing((&signingKey{newSigningKey(t).PrivateKey, key.id}).token(nil)),
			"no signature":           bearing(tokenPart(claims{"alg": "none"}) + body + "."),
			"a shared key":           bearing(tokenPart(claims{"alg": "HS256", "kid": "shared"}) + body + "." + base64URL(mac.Sum(nil))),
		} {
			err := seesLogins(t, node.BrokerAddr, overTLS, kgo.SASL(mechanism))
			if !errors.Is(err, kerr.SaslAuthenticationFailed) && !strings.Contains(fmt.Sprint(err), "oauth") {
				t.Errorf("%s gave %v", name, err)
			}
		}
		expired := r.Authority.Issue("alice", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
		for name, option := range map[string]kgo.Opt{
			"no certificate": overTLS, "another CA's": withCertificate(NewAuthority().Issue("alice")), "an expired one": withCertificate(expired),
		} {
			if err := seesLogins(t, mutual, option); err == nil || kerr.IsRetriable(err) || errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Errorf("%s gave %v", name, err)
			}
		}
		if seesLogins(t, node.BrokerAddr, withCertificate(alice)) == nil {
			t.Error("a client was served without a login")
		}
		mustBe(t, seesLogins(t, mutual, withCertificate(r.Authority.Issue("bob"))), kerr.TopicAuthorizationFailed)
	})

	t.Run("bare messages, and the end of a login", func(t *testing.T) {
		connection, err := net.Dial("tcp", unencrypted)
		must(t, err)
		defer connection.Close()
		say := func(frame []byte) (err error) {
			var size uint32
			if _, err = connection.Write(frame); err == nil {
				err = binary.Read(connection, binary.BigEndian, &size)
			}
			_, _ = io.CopyN(io.Discard, connection, int64(size))
			return err
		}
		request := func(request kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, request, 0) }
		login := "\x00alice\x00" + password
		must(t, say(request(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})))
		must(t, say(append([]byte{0, 0, 0, byte(len(login))}, login...)))
		must(t, say(request(&kmsg.MetadataRequest{})))
		time.Sleep(2 * time.Second)
		mustBe(t, say(request(&kmsg.MetadataRequest{})), io.EOF)
	})

	t.Run("a new key of the issuer", func(t *testing.T) {
		old := issuer.key.Swap(newSigningKey(t))
		must(t, r.Await("the new key to be fetched", func(context.Context) error {
			return seesLogins(t, node.BrokerAddr, overTLS, kgo.SASL(bearing(issuer.key.Load().token(nil))))
		}))
		if seesLogins(t, node.BrokerAddr, overTLS, kgo.SASL(bearing(old.token(nil)))) == nil {
			t.Error("the old key is still good")
		}
	})

	t.Run("refusals are logged, and secrets are not", func(t *testing.T) {
		log := readText(node.LogFile())
		mustMatch(t, log, `denied.*User:bob.*Describe.*Topic.*logins`, `login refused.*alice.*the password is wrong`, `bob\\nERROR`)
		described, err := r.admin().DescribeBrokerConfigs(patient(t), 1)
		must(t, err)
		for _, config := range described[0].Configs {
			log += config.MaybeValue()
		}
		for _, secret := range []string{"-secret", "PRIVATE KEY", "eyJ"} {
			if strings.Contains(log, secret) {
				t.Errorf("the log or DescribeConfigs shows %q", secret)
			}
		}
	})
}

// Brokers log in to each other with tokens and to controllers with passwords, over and over.
func TestNodesOutliveTheirLoginsAndTheirCA(t *testing.T) {
	r, issuer, next := format(t, secured(SCRAM, 1, 2, 3)), startIssuer(t), NewAuthority()
	for _, node := range r.Nodes {
		r.amend(node, issuer.settings, Settings{
			"listener.security.protocol.map": "BROKER:SASL_SSL,CONTROLLER:SASL_SSL", "listener.name.controller.ssl.client.auth": "required",
			"sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER", "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
			"listener.name.controller.sasl.enabled.mechanisms": "PLAIN", "sasl.mechanism.controller.protocol": "PLAIN",
			"listener.name.controller.plain.sasl.jaas.config":            JAAS("plain.Plain", `username="admin" password="x" user_admin="x"`),
			"listener.name.broker.oauthbearer.sasl.jaas.config":          JAAS("oauthbearer.OAuthBearer", `clientId="admin" clientSecret="secret" `+issuer.tls),
			"listener.name.broker.oauthbearer.connections.max.reauth.ms": "1500", "listener.name.controller.connections.max.reauth.ms": "1500",
		})
	}
	must(t, r.Start())
	both := r.Authority.Config()
	both.RootCAs.AddCert(next.Leaf)
	load := r.startLoad("orders", 3, append(r.AsAdmin(r.Bootstrap()[0]), kgo.DialTLSConfig(both))...)

	reloads := 0
	replace := func(store func(*Node) string, content string) {
		reloads += 2
		for _, node := range r.Nodes {
			staged := filepath.Join(node.Dir, "staged")
			must(t, errors.Join(os.WriteFile(staged, []byte(content), 0o600), os.Rename(staged, store(node))))
		}
		for _, node := range r.Nodes {
			r.awaitLog(node, "loaded new keys", reloads)
		}
		load.mustProgress()
	}
	must(t, os.WriteFile(r.Node(1).KeyStore(), []byte(r.Authority.CertPEM), 0o600))
	r.awaitLog(r.Node(1), "keeping the old keys: ssl.keystore: it needs both a private key and a certificate", 2)
	must(t, r.AwaitBrokers())
	must(t, os.WriteFile(r.Node(1).KeyStore(), []byte(r.Authority.Issue("node").Store()), 0o600))
	r.awaitLog(r.Node(1), "loaded new keys", 2)
	must(t, os.Truncate(r.Node(1).LogFile(), 0))

	replace((*Node).TrustStore, r.Authority.CertPEM+next.CertPEM)
	replace((*Node).KeyStore, next.Issue("node").Store())
	replace((*Node).TrustStore, next.CertPEM)
	stale := next.Config(r.Authority.Issue("node"))
	r.Authority = next
	connection, err := tls.Dial("tcp", r.Node(1).ControllerAddr, stale)
	must(t, err)
	if _, err := connection.Read(make([]byte, 1)); !strings.Contains(fmt.Sprint(err), "unknown certificate authority") {
		t.Errorf("a certificate of the old CA gave %v", err)
	}
	// Every connection to it is made anew.
	must(t, errors.Join(r.Node(2).Stop(), r.Start()))
	r.inSync("orders")
	load.finish()
	for _, node := range r.Nodes {
		if strings.Contains(readText(node.LogFile()), "run out") {
			t.Errorf("a login at %s ran out", node)
		}
	}
}

func (r rig) awaitLog(node *Node, text string, times int) {
	r.t.Helper()
	must(r.t, r.Await(text, func(context.Context) error {
		if count := strings.Count(readText(node.LogFile()), text); count < times {
			return fmt.Errorf("%s has logged it %d times", node, count)
		}
		return nil
	}))
}
