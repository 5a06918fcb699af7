package params

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issue writes a new certificate and its key, and returns the certificate.
func issue(t *testing.T, files TLSFiles) []byte {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	cert, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	must(t, os.WriteFile(files.cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(t, os.WriteFile(files.key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return cert
}

func TestARenewedCertificateServesTheNextConnection(t *testing.T) {
	dir := t.TempDir()
	files := TLSFiles{cert: filepath.Join(dir, "cert.pem"), key: filepath.Join(dir, "key.pem")}
	issue(t, files)
	config, err := files.Load(nil)
	must(t, err)

	renewed := issue(t, files)
	offered, err := config.GetClientCertificate(nil)
	must(t, err)
	if !bytes.Equal(offered.Certificate[0], renewed) {
		t.Error("the handshake offers the old certificate")
	}
}
