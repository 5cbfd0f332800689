package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Identity is a key with its certificate, which is good for either end of a connection on loopback.
type Identity struct {
	tls.Certificate
	CertPEM, KeyPEM string
}

// Authority is a CA that lasts for one test.
type Authority struct{ Identity }

// NewAuthority lets each edit change the certificate before it is signed.
func NewAuthority(edits ...func(*x509.Certificate)) *Authority {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "CA " + randomID()}, KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	return &Authority{sign(template, nil, edits)}
}

// Issue gives a certificate whose principal is User:CN=name. Each edit may change it before it is signed.
func (a *Authority) Issue(name string, edits ...func(*x509.Certificate)) Identity {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	return sign(template, a, edits)
}

// Config trusts only this CA, and shows the identity if there is one.
func (a *Authority) Config(identities ...Identity) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AddCert(a.Leaf)
	for _, identity := range identities {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity.Certificate, nil }
	}
	return config
}

// Store is the identity as a key store of type PEM.
func (i Identity) Store() string { return i.KeyPEM + i.CertPEM }

// sign makes a self-signed certificate if there is no issuer.
func sign(template *x509.Certificate, issuer *Authority, edits []func(*x509.Certificate)) Identity {
	for _, edit := range edits {
		edit(template)
	}
	key := sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore = time.Now().Add(-time.Hour)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(24 * time.Hour)
	}
	parent, signer := template, any(key)
	if issuer != nil {
		parent, signer = issuer.Leaf, issuer.PrivateKey
	}
	der := sure(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer))
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: sure(x509.MarshalPKCS8PrivateKey(key))})
	return Identity{sure(tls.X509KeyPair(certPEM, keyPEM)), string(certPEM), string(keyPEM)}
}

// sure is for what only a mistake in this file could make fail.
func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
