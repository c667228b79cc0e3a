package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// TLS is the line of configuration that makes a server speak nothing but TLS.
const TLS = "tls-replication yes"

// certificate is self-signed, and shared so that servers trust each other.
var certificate = sync.OnceValues(func() ([]byte, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "redistest"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), errors.Join(certErr, keyErr)
})

func (s *Server) useTLS(cluster bool) (config []string) {
	file := filepath.Join(s.dir, "tls.pem")
	bundle, err := certificate()
	if err = errors.Join(err, os.WriteFile(file, bundle, 0o600)); err != nil {
		s.t.Fatalf("%v", err)
	}
	s.tls = &tls.Config{RootCAs: x509.NewCertPool()}
	s.tls.RootCAs.AppendCertsFromPEM(bundle)
	config = []string{"port 0", fmt.Sprint("tls-port ", s.Port), "tls-auth-clients no"}
	for _, setting := range []string{"tls-cert-file", "tls-key-file", "tls-ca-cert-file"} {
		config = append(config, fmt.Sprintf("%s %q", setting, file))
	}
	if cluster {
		config = append(config, "tls-cluster yes")
	}
	return config
}
