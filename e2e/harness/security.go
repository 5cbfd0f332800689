package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Security is how a cluster's listeners are protected. With any, the authorizer is on, controllers know nodes by their
// certificates, and the harness's own clients are a super user.
type Security string

const (
	// MutualTLS knows a client by its certificate. One that shows none is anonymous.
	MutualTLS Security = "SSL"
	// SCRAM is SCRAM-SHA-512 over TLS, between brokers too.
	SCRAM Security = "SASL_SSL"

	AdminUser, AdminPassword = "admin", "admin-secret"
)

// KeyStore and TrustStore are the PEM files of a node.
func (n *Node) KeyStore() string   { return filepath.Join(n.Dir, "keystore.pem") }
func (n *Node) TrustStore() string { return filepath.Join(n.Dir, "truststore.pem") }

// JAAS is a value of sasl.jaas.config. The module is plain.Plain, scram.Scram or oauthbearer.OAuthBearer.
func JAAS(module, options string) string {
	return fmt.Sprintf("org.apache.kafka.common.security.%sLoginModule required %s;", module, options)
}

var adminLogin = JAAS("scram.Scram", fmt.Sprintf("username=%q password=%q", AdminUser, AdminPassword))

// brokerListener is the name of the listener at BrokerAddr.
func (c *Cluster) brokerListener() string {
	if c.Security == "" {
		return "PLAINTEXT"
	}
	return "BROKER"
}

// secure writes a node's stores, adds to its settings, and returns further flags for format.
func (c *Cluster) secure(node *Node, settings Settings) ([]string, error) {
	if c.Security == "" {
		return nil, nil
	}
	maps.Copy(settings, Settings{
		"listener.security.protocol.map": fmt.Sprintf("BROKER:%s,CONTROLLER:SSL", c.Security),
		"inter.broker.listener.name":     "BROKER",
		"ssl.keystore.type":              "PEM",
		"ssl.keystore.location":          node.KeyStore(),
		"ssl.truststore.type":            "PEM",
		"ssl.truststore.location":        node.TrustStore(),
		"ssl.client.auth":                "requested",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:CN=node;User:CN=admin;User:admin",
	})
	var args []string
	if c.Security == SCRAM {
		maps.Copy(settings, Settings{
			"sasl.enabled.mechanisms":                             "SCRAM-SHA-512",
			"sasl.mechanism.inter.broker.protocol":                "SCRAM-SHA-512",
			"listener.name.broker.scram-sha-512.sasl.jaas.config": adminLogin,
		})
		args = []string{"--add-scram", fmt.Sprintf("SCRAM-SHA-512=[name=%s,password=%s]", AdminUser, AdminPassword)}
	}
	return args, errors.Join(
		os.MkdirAll(node.Dir, 0o755),
		os.WriteFile(node.KeyStore(), []byte(c.Authority.Issue("node").Store()), 0o600),
		os.WriteFile(node.TrustStore(), []byte(c.Authority.CertPEM), 0o644),
	)
}

// AsAdmin lets a franz-go client in at a broker's or a controller's address.
func (c *Cluster) AsAdmin(addr string) []kgo.Opt {
	if c.Security == "" {
		return nil
	}
	options := []kgo.Opt{kgo.DialTLSConfig(c.Authority.Config(c.Authority.Issue(AdminUser)))}
	if c.Security == SCRAM && slices.Contains(c.Bootstrap(), addr) {
		options = append(options, kgo.SASL(scram.Auth{User: AdminUser, Pass: AdminPassword}.AsSha512Mechanism()))
	}
	return options
}

// Ask is the package's Ask, as a super user.
func (c *Cluster) Ask(ctx context.Context, addr string, request kmsg.Request) (kmsg.Response, error) {
	return Ask(ctx, addr, request, c.AsAdmin(addr)...)
}

// AdminFile writes the settings by which a Java client or a tool reaches the brokers as a super user.
func (c *Cluster) AdminFile() (string, error) {
	node, settings := c.Nodes[0], Settings{}
	if c.Security != "" {
		settings = Settings{"security.protocol": string(c.Security), "ssl.truststore.type": "PEM", "ssl.truststore.location": node.TrustStore()}
	}
	switch c.Security {
	case MutualTLS:
		maps.Copy(settings, Settings{"ssl.keystore.type": "PEM", "ssl.keystore.location": node.KeyStore()})
	case SCRAM:
		maps.Copy(settings, Settings{"sasl.mechanism": "SCRAM-SHA-512", "sasl.jaas.config": adminLogin})
	}
	path := filepath.Join(filepath.Dir(node.Dir), "admin.properties")
	return path, writeProperties(path, settings)
}
