package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/when"
	"github.com/lanebus/lanebus/transports"
)

// The errors here say what is wanted. The caller quotes the value, if that is safe.

func text(maxBytes int) func(string) (string, error) {
	return func(value string) (string, error) {
		if len(value) > maxBytes || strings.ContainsFunc(value, unicode.IsControl) {
			return "", fmt.Errorf("want one line of text, of %d bytes at most", maxBytes)
		}
		return value, nil
	}
}

func number(least, most int) func(string) (int, error) {
	return func(value string) (int, error) {
		n, err := strconv.Atoi(strings.TrimSuffix(value, ".0")) // as tools that have only floats write it
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return n, nil
	}
}

func boolean(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

// plainSize leaves out 1,5MB and 1.000, which mean different things by country.
var plainSize = regexp.MustCompile(`^\d+$|^\d+(\.\d\d?)? ?[A-Za-z]+$`)

func size(value string) (int, error) {
	n, err := humanize.ParseBytes(value)
	if err != nil || !plainSize.MatchString(value) || n == 0 || n > math.MaxInt {
		return 0, errors.New("want a size above 0, such as 65536, 500MB or 64MiB")
	}
	return int(n), nil
}

// positiveDuration is for settings in which the bus would take 0 for its default.
func positiveDuration(value string) (time.Duration, error) {
	d, err := when.Duration(value)
	if err == nil && d < time.Millisecond {
		err = errors.New("want 1ms or more")
	}
	return d, err
}

func isForever(value string) bool { return strings.EqualFold(value, "forever") || value == "-1" }

func retention(value string) (time.Duration, error) {
	if isForever(value) {
		return bus.KeepForever, nil
	}
	return orForever(positiveDuration(value))
}

func attempts(value string) (int, error) {
	if isForever(value) {
		return bus.Forever, nil
	}
	return orForever(number(1, math.MaxInt32)(value))
}

func orForever[V any](value V, err error) (V, error) {
	if err != nil {
		err = fmt.Errorf("%w, or forever", err)
	}
	return value, err
}

func partitioner(value string) (bus.Partitioner, error) {
	switch fold(value) {
	case "murmur2":
		return bus.Murmur2, nil
	case "fnv1a":
		return bus.FNV1a, nil
	case "crc32":
		return bus.CRC32, nil
	}
	return "", errors.New("want murmur2, fnv1a or crc32")
}

func start(value string) (transports.Target, error) { return when.Target(value, time.Now()) }

func brokerURL(value string) (string, error) {
	if _, err := transports.ParseURL(value); err != nil {
		return "", errors.New(strings.ReplaceAll(err.Error(), "transports: ", ""))
	}
	return value, nil
}
