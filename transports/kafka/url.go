package kafka

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/lanebus/lanebus/transports"
)

const defaultPort = 9092

// readURL overrides the options with what u says, and reports every fault in it.
func (o *Options) readURL(u transports.URL) error {
	declare, encrypt := !o.NoDeclare, o.TLS != nil
	var files tlsFiles
	params := map[string]func(string) error{
		"client_name":     text(&o.ClientName),
		"compression":     text(&o.Compression),
		"declare":         parsed(&declare, strconv.ParseBool, "true or false"),
		"publish_timeout": parsed(&o.PublishTimeout, time.ParseDuration, "a duration such as 30s"),
		"replicas":        parsed(&o.Replicas, strconv.Atoi, "a number"),
		"sasl":            text(&o.Mechanism),
		"session_timeout": parsed(&o.SessionTimeout, time.ParseDuration, "a duration such as 10s"),
		"tls":             parsed(&encrypt, strconv.ParseBool, "true or false"),
		"tls_ca":          text(&files.ca),
		"tls_cert":        text(&files.cert),
		"tls_key":         text(&files.key),
		"tls_server_name": text(&files.serverName),
		"version":         text(&o.Version),
	}
	names := slices.Sorted(maps.Keys(params))
	faults := []error{u.CheckParams(names...)}
	for _, name := range names {
		if value, ok := u.Params[name]; ok {
			if err := params[name](value); err != nil {
				faults = append(faults, fmt.Errorf("URL parameter %s %w", name, err))
			}
		}
	}
	if u.Scheme != "kafka" || len(u.Hosts) == 0 || len(u.Path) > len("/") {
		faults = append(faults, errors.New("want a URL such as kafka://host1:9092,host2:9092, with no path"))
	}
	o.NoDeclare = !declare
	o.User, o.Password = cmp.Or(u.User, o.User), cmp.Or(u.Password, o.Password)

	configured := o.TLS != nil || files != tlsFiles{}
	if _, said := u.Params["tls"]; said && !encrypt && configured {
		faults = append(faults, errors.New("URL parameter tls is false, though TLS is configured"))
	} else if encrypt || configured {
		var err error
		o.TLS, err = files.load(o.TLS)
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

func text(into *string) func(string) error {
	return func(value string) error {
		if value == "" {
			return errors.New("is empty")
		}
		*into = value
		return nil
	}
}

func parsed[T any](into *T, parse func(string) (T, error), want string) func(string) error {
	return func(value string) error {
		v, err := parse(value)
		if err != nil {
			return fmt.Errorf("is %q, want %s", value, want)
		}
		*into = v
		return nil
	}
}

type tlsFiles struct{ ca, cert, key, serverName string }

// load returns a copy of base, which may be nil, with the files applied.
func (f tlsFiles) load(base *tls.Config) (*tls.Config, error) {
	config := cmp.Or(base.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	config.ServerName = cmp.Or(f.serverName, config.ServerName)
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("URL parameter tls_ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("URL parameter tls_ca: %s holds no PEM certificate", f.ca)
		}
	}
	if (f.cert == "") != (f.key == "") {
		return nil, errors.New("URL parameters tls_cert and tls_key go together")
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("URL parameters tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
