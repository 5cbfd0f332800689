// Package credentials turns the files of a user's Secret into the options of a client.
package credentials

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type User struct {
	Seeds []string
	// TLS is nil for a listener without it.
	TLS *tls.Config
	// Options do TLS and log in.
	Options []kgo.Opt
}

func Read(directory string) (User, error) {
	read := func(name string) []byte {
		text, _ := os.ReadFile(filepath.Join(directory, name)) // A user has only those that it needs.
		return text
	}
	bootstrap, err := os.ReadFile(filepath.Join(directory, "bootstrap.servers"))
	user := User{Seeds: strings.Split(string(bootstrap), ",")}
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM(read("ca.crt")) {
		user.TLS = &tls.Config{RootCAs: roots}
		if own, err := tls.X509KeyPair(read("tls.crt"), read("tls.key")); err == nil {
			// Shown whatever issuers the server asks for, so that it is the server who judges.
			user.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil }
		}
		user.Options = append(user.Options, kgo.DialTLSConfig(user.TLS))
	}
	if password := read("password"); password != nil {
		login := scram.Auth{User: string(read("username")), Pass: string(password)}
		user.Options = append(user.Options, kgo.SASL(login.AsSha512Mechanism()))
	}
	return user, err
}

// With is all that a client needs, and more.
func (u User) With(more ...kgo.Opt) []kgo.Opt {
	return slices.Concat(u.Options, []kgo.Opt{kgo.SeedBrokers(u.Seeds...)}, more)
}
