package params

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// TLSFiles is what a URL says about TLS.
type TLSFiles struct{ ca, cert, key, serverName string }

// Given reports whether the URL says anything.
func (f TLSFiles) Given() bool { return f != TLSFiles{} }

// Load returns a copy of base, which may be nil, with the files applied.
func (f TLSFiles) Load(base *tls.Config) (*tls.Config, error) {
	config := cmp.Or(base.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	config.ServerName = cmp.Or(f.serverName, config.ServerName)
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("URL parameter cacertfile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("URL parameter cacertfile: %q holds no PEM certificate", f.ca)
		}
	}
	if (f.cert == "") != (f.key == "") {
		return nil, errors.New("URL parameters certfile and keyfile go together, and one is missing")
	}
	if f.cert != "" {
		// Certificates are renewed while programs run, so each handshake reads them.
		config.GetClientCertificate = f.clientCertificate
		if _, err := f.clientCertificate(nil); err != nil {
			return nil, err
		}
	}
	return config, nil
}

func (f TLSFiles) clientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("URL parameters certfile and keyfile: %w", err)
	}
	return &pair, nil
}
