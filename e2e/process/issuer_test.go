package process

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	. "ottla.dev/e2e/harness"
)

// issuer is an OAuth server. It has its keys on HTTPS, and gives a token to any client whose secret is "secret".
type issuer struct {
	key           atomic.Pointer[signingKey]
	settings      Settings
	tokenURL, tls string
}

type signingKey struct {
	*rsa.PrivateKey
	id string
}

type claims map[string]any

var base64URL = base64.RawURLEncoding.EncodeToString

func newSigningKey(t *testing.T) *signingKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	return &signingKey{key, rand.Text()}
}

func startIssuer(t *testing.T) *issuer {
	i, authority := &issuer{}, NewAuthority()
	i.key.Store(newSigningKey(t))
	keys := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		key := i.key.Load()
		_ = json.NewEncoder(w).Encode(claims{"keys": []claims{
			{"kty": "oct", "kid": "shared", "k": base64URL([]byte("known to all"))},
			{"kty": "RSA", "use": "sig", "kid": key.id, "n": base64URL(key.N.Bytes()), "e": "AQAB"},
		}})
	}))
	keys.TLS = &tls.Config{Certificates: []tls.Certificate{authority.Issue("issuer").Certificate}}
	keys.StartTLS()
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, secret, _ := request.BasicAuth()
		if secret != "secret" || request.FormValue("grant_type") != "client_credentials" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(claims{"access_token": i.key.Load().token(claims{"sub": user}), "expires_in": 3600})
	}))
	t.Cleanup(keys.Close)
	t.Cleanup(tokens.Close)
	i.tokenURL = tokens.URL + "/token"
	i.tls = `ssl.truststore.type="PEM" ssl.truststore.location="` + writeFile(t, authority.CertPEM) + `"`
	i.settings = Settings{
		"sasl.oauthbearer.jwks.endpoint.url": keys.URL + "/keys", "sasl.oauthbearer.token.endpoint.url": i.tokenURL,
		"sasl.oauthbearer.expected.issuer": "issuer", "sasl.oauthbearer.expected.audience": "other,kafka",
	}
	return i
}

// token is a valid one for alice, but for changes. A claim that is nil is left out.
func (k *signingKey) token(changes claims) string {
	all := claims{"sub": "alice", "iss": "issuer", "aud": "kafka", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signed := tokenPart(claims{"alg": "RS256", "kid": k.id}) + "." + tokenPart(all)
	hash := sha256.Sum256([]byte(signed))
	signature, _ := rsa.SignPKCS1v15(nil, k.PrivateKey, crypto.SHA256, hash[:])
	return signed + "." + base64URL(signature)
}

func tokenPart(part claims) string {
	text, _ := json.Marshal(part)
	return base64URL(text)
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
