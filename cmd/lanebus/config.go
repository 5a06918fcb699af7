package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/transports"
)

type configCommand struct {
	Check configCheckCommand `cmd:"" help:"Print the settings in force, passwords hidden, or every fault."`
}

func (*configCommand) Help() string { return new(configCheckCommand).Help() }

type configCheckCommand struct {
	Path string `arg:"" name:"file" optional:"" help:"The file. Without it, that of --config, or the environment alone."`
}

func (*configCheckCommand) Help() string {
	return `It connects to nothing. What it does not list is as the program has it.

Example:

	lanebus config check lanebus.yaml`
}

var schemes = []string{"amqp", "amqps", "kafka", "memory"}

type settingsJSON struct {
	Settings      []config.Setting `json:"settings"`
	Subscriptions []declaredJSON   `json:"subscriptions"`
}

func (c *configCheckCommand) Run(s *session) error {
	s.File = cmp.Or(c.Path, s.File)
	if err := s.loadConfig(); err != nil {
		return err
	}
	report := settingsJSON{Settings: append([]config.Setting{}, s.config.Settings()...), Subscriptions: []declaredJSON{}}
	if u, err := transports.ParseURL(s.config.URL); err != nil {
		s.note("No url is set, so the program must have its own.")
	} else if !slices.Contains(schemes, u.Scheme) {
		s.note("Warning: the url's scheme is %q, and the built-in ones are %s.", u.Scheme, strings.Join(schemes, ", "))
	}
	for _, topic := range s.config.Topics {
		for _, name := range topic.Subscriptions {
			report.Subscriptions = append(report.Subscriptions, declaredJSON{topic.Name, name})
		}
	}
	if s.JSON {
		return s.printJSON(report)
	}
	t := newTable(s.stdout)
	t.row("SETTING", "VALUE", "FROM")
	for _, setting := range report.Settings {
		t.row(setting.Name, setting.Value, setting.Origin)
	}
	s.note("Valid, with %s and %s.", count(len(s.config.Topics), "topic"), count(len(report.Subscriptions), "subscription"))
	return t.flush()
}
