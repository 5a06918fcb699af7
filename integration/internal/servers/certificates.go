package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"time"
)

// Certificates are a private CA, and a client certificate for [User], as PEM files.
type Certificates struct {
	CAFile, CertFile, KeyFile string

	serverFile string // the server's key and certificate
	roots      *x509.CertPool
	client     tls.Certificate
}

// ClientTLS returns a new configuration that trusts the CA and presents the client certificate.
func (c *Certificates) ClientTLS() *tls.Config {
	return &tls.Config{RootCAs: c.roots, Certificates: []tls.Certificate{c.client}}
}

// NewCertificates writes a new CA's files into dir. No server but the one that
// it is made for trusts it.
func NewCertificates(dir string) (*Certificates, error) {
	ca, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Lanebus test CA"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	server, err := issue(&x509.Certificate{
		Subject:  pkix.Name{CommonName: "localhost"},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca)
	if err != nil {
		return nil, err
	}
	client, err := issue(&x509.Certificate{
		Subject:  pkix.Name{CommonName: User},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca)
	if err != nil {
		return nil, err
	}
	c := &Certificates{
		CAFile: filepath.Join(dir, "ca.pem"), CertFile: filepath.Join(dir, "client.pem"), KeyFile: filepath.Join(dir, "client.key"),
		serverFile: filepath.Join(dir, "server.pem"),
		roots:      x509.NewCertPool(),
		client:     tls.Certificate{Certificate: [][]byte{client.certificate.Raw}, PrivateKey: client.key},
	}
	c.roots.AddCert(ca.certificate)
	return c, writeFiles(dir, map[string]string{
		"ca.pem": ca.certificatePEM, "client.pem": client.certificatePEM, "client.key": client.keyPEM,
		"server.pem": server.keyPEM + server.certificatePEM,
	})
}

type identity struct {
	certificate            *x509.Certificate
	key                    *ecdsa.PrivateKey
	certificatePEM, keyPEM string
}

// issue signs template with ca, or with itself if that is nil.
func issue(template *x509.Certificate, ca *identity) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if ca == nil {
		ca = &identity{certificate: template, key: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	signed, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(signed)
	if err != nil {
		return nil, err
	}
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return &identity{
		certificate: certificate, key: key,
		certificatePEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		keyPEM:         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey})),
	}, nil
}
