package kubernetes

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"ottla.dev/e2e/credentials"
	"ottla.dev/e2e/harness"
)

// TestClientsOutside has HAProxy for the load balancers and the gateway, and configures it from their objects.
func TestClientsOutside(t *testing.T) {
	needLab(t)
	t.Parallel()
	n := newNamespace(t)
	n.installCRDs()
	n.apply(n.file("examples/external.yaml") + object("NodePool", "demo", threeNodes) + "---\n" + n.file("examples/topic.yaml"))
	n.awaitCondition(cluster, "Ready", "False WaitingForAddresses: .*demo-balancers")
	host := n.get("pod/demo-0", "{.status.hostIP}")

	config := "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
	for i, service := range []string{"demo-balancers", "demo-0-balancers", "demo-1-balancers", "demo-2-balancers"} {
		address := fmt.Sprint("127.0.1.", i+1)
		config += fmt.Sprintf("listen %s\n bind %s:9095\n server host %s:%s\n", service, address, host, n.get("service/"+service, "{..nodePort}"))
		n.kubectl("patch", "service/"+service, "--subresource=status", "-p", `{"status":{"loadBalancer":{"ingress":[{"ip":"`+address+`"}]}}}`)
	}
	config += "frontend edge\n bind " + gateway + ":443\n tcp-request inspect-delay 5s\n" +
		" tcp-request content accept if { req.ssl_hello_type 1 }\n use_backend %[req.ssl_sni]\n" +
		n.get("tlsroutes", `{range .items[*]}backend {.spec.hostnames[0]}{"\n"} server service {..backendRefs[0].name}.{.metadata.namespace}.svc:{..backendRefs[0].port}{"\n"}{end}`)
	proxy := harness.Command(t.Context(), "haproxy", "-db", "-f", filepath.Join(n.save(files{"config": []byte(config)}), "config"))
	n.must(proxy.Start())
	t.Cleanup(func() { _ = proxy.Wait() }) // It is killed.
	n.awaitHealthy()
	n.awaitCondition(payments, "Ready", "True")

	n.step("NodePort", func(n namespace) {
		user := n.addUser("hosts", "listener: hosts")
		n.mustMatch(string(user["bootstrap.servers"]), host+":"+n.get("service/demo-hosts", "{..nodePort}"))
		n.awaitProduce(n.outside(user), "payments")
		n.mustWorkInOtherClients(user)
	})
	n.step("an ipBlock makes the Services preserve client addresses", func(n namespace) {
		n.kubectl("patch", cluster, "--type=json", "-p",
			`[{"op":"add","path":"/spec/listeners/1/allowFrom","value":[{"ipBlock":{"cidr":"10.77.0.10/32"}}]}]`)
		for _, service := range []string{"demo-hosts", "demo-0-hosts", "demo-1-hosts", "demo-2-hosts"} {
			n.await("the traffic policy", "service/"+service, "{.spec.externalTrafficPolicy}", "Local")
		}
		n.awaitProduce(n.outside(n.secret("hosts")), "payments")
	})
	n.step("LoadBalancer", func(n namespace) {
		n.awaitProduce(n.outside(n.addUser("balancers", "authentication: {type: MutualTLS}")), "payments")
	})
	n.step("TLSPassthrough", func(n namespace) {
		n.awaitProduce(n.outside(n.addUser("proxy", "listener: proxy")), "payments")
	})
	n.step("a certificate of the user's, and its renewal", func(n namespace) {
		renew := func(issuer string) {
			own := newAuthority(issuer).issue(pkix.Name{CommonName: "kafka"}, "kafka.example.com", "*.kafka.example.com")
			n.putSecret("public", own)
			n.must(harness.Await("the certificate from "+issuer, func(context.Context) error {
				user := n.secret("proxy")
				user["ca.crt"] = own["ca.crt"]
				return produce(n.outside(user), "payments")
			}))
			n.awaitHealthy()
			n.mustEqual(string(n.secret("proxy")["ca.crt"]), string(own["ca.crt"]))
		}
		n.apply(n.file("examples/external.yaml") + "      certificateSecret: public\n")
		n.awaitCondition(cluster, "Ready", "False WaitingForSecret")
		renew("first")
		pods := n.versions()
		renew("second")
		n.mustEqual(n.versions(), pods)
	})
}

const gateway = "127.0.1.100"

// outside is a client that knows the names under example.com and no others, and has no route to pods or Services.
func (n namespace) outside(data files) credentials.User {
	user := n.user(data)
	user.Options = []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		name, port, err := net.SplitHostPort(address)
		if strings.HasSuffix(name, ".example.com") {
			address = net.JoinHostPort(gateway, port)
		} else if err != nil || !strings.HasPrefix(name, "127.0.1.") && !strings.HasPrefix(name, "10.77.") && !strings.HasPrefix(name, "fd77:") {
			return nil, fmt.Errorf("%s cannot be reached from outside", address)
		}
		config := user.TLS.Clone()
		config.ServerName = name
		return (&tls.Dialer{Config: config}).DialContext(ctx, network, address)
	})}
	if password := data["password"]; password != nil {
		user.Options = append(user.Options, kgo.SASL(scram.Auth{User: string(data["username"]), Pass: string(password)}.AsSha512Mechanism()))
	}
	return user
}
