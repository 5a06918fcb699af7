package transports

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// URL is a broker's address. Unlike [url.URL] it takes a list of hosts, and it
// prints without its secrets.
type URL struct {
	Scheme         string // in lower case
	User, Password string
	Hosts          []string          // each host or host:port
	Path           string            // decoded, with its leading slash
	Params         map[string]string // names in lower case
}

// ParseURL reads scheme://user:password@host1:port,host2:port/path?name=value.
// Its errors quote nothing from raw, since a mistyped password can land anywhere.
func ParseURL(raw string) (URL, error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(raw), "://")
	if !ok || scheme == "" || strings.ContainsFunc(scheme, func(r rune) bool { return r != '+' && notInName(r) }) {
		return URL{}, errors.New("transports: the URL does not start with a scheme, such as amqp://, kafka:// or memory://")
	}
	u := URL{Scheme: strings.ToLower(scheme)}
	authority, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, tail = rest[:i], rest[i:]
	}
	if strings.ContainsAny(tail, "@#") {
		return URL{}, errors.New("transports: the URL has a stray '@' or '#': percent-encode '/', '?', '#' and '@' in a password or a parameter")
	}
	path, query, _ := strings.Cut(tail, "?")
	var err error
	if u.Path, err = url.PathUnescape(path); err != nil {
		return URL{}, errors.New("transports: the URL's path has a bad percent-escape")
	}
	if err := errors.Join(u.parseAuthority(authority), u.parseQuery(query)); err != nil {
		return URL{}, err
	}
	return u, nil
}

func (u *URL) parseAuthority(authority string) error {
	if i := strings.LastIndexByte(authority, '@'); i >= 0 {
		user, password, _ := strings.Cut(authority[:i], ":")
		var userErr, passwordErr error
		u.User, userErr = url.PathUnescape(user)
		u.Password, passwordErr = url.PathUnescape(password)
		if userErr != nil || passwordErr != nil {
			return errors.New("transports: the URL's user or password has a bad percent-escape: write '%' as %25")
		}
		authority = authority[i+1:]
	}
	if authority == "" {
		return nil
	}
	for i, host := range strings.Split(authority, ",") {
		host = strings.TrimSpace(host)
		if !validHost(host) {
			return fmt.Errorf("transports: host %d of the URL is not a name with an optional port from 1 to 65535", i+1)
		}
		u.Hosts = append(u.Hosts, host)
	}
	return nil
}

func validHost(host string) bool {
	if name, port, err := net.SplitHostPort(host); err == nil {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return false
		}
		host = name
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	} else if strings.Contains(host, ":") {
		return false
	}
	return host != "" && !strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r == '[' || r == ']' || r == 0x7f })
}

func (u *URL) parseQuery(query string) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return errors.New("transports: the URL's parameters are not name=value pairs joined by '&'")
	}
	for name, given := range values {
		name = strings.ToLower(name)
		if _, seen := u.Params[name]; seen || len(given) > 1 {
			return errors.New("transports: the URL gives a parameter twice")
		}
		if u.Params == nil {
			u.Params = map[string]string{}
		}
		u.Params[name] = given[0]
	}
	return nil
}

// CheckParams refuses every parameter that is not among known.
func (u URL) CheckParams(known ...string) error {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(u.Params)) {
		if !slices.Contains(known, name) {
			faults = append(faults, fmt.Errorf("unknown URL parameter %q: %s:// takes %s", name, u.Scheme, strings.Join(known, ", ")))
		}
	}
	return errors.Join(faults...)
}

// Addresses returns the hosts as host:port, with port where the URL gives none.
func (u URL) Addresses(port int) []string {
	addresses := slices.Clone(u.Hosts)
	for i, host := range addresses {
		if _, _, err := net.SplitHostPort(host); err != nil {
			addresses[i] = host + ":" + strconv.Itoa(port)
		}
	}
	return addresses
}

const hidden = "xxxxx"

// String returns the URL with its password hidden, and any parameter that is
// named like a secret.
func (u URL) String() string {
	text := u.Scheme + "://"
	if u.Password != "" {
		text += url.UserPassword(u.User, hidden).String() + "@"
	} else if u.User != "" {
		text += url.User(u.User).String() + "@"
	}
	text += strings.Join(u.Hosts, ",") + strings.ReplaceAll((&url.URL{Path: u.Path}).EscapedPath(), "@", "%40")
	params := url.Values{}
	for name, value := range u.Params {
		if slices.ContainsFunc([]string{"pass", "pwd", "secret", "token"}, func(s string) bool { return strings.Contains(name, s) }) {
			value = hidden
		}
		params.Set(name, value)
	}
	if len(params) > 0 {
		text += "?" + params.Encode()
	}
	return text
}

// GoString keeps the password out of %#v.
func (u URL) GoString() string { return u.String() }

// MarshalText keeps the password out of JSON and structured logs.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }
