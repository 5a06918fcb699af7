package main

import (
	"context"
	"database/sql"
	"strings"

	"github.com/lanebus/lanebus/examples/internal/demo"
)

// tables gives each run names of its own: '@' in a statement stands for its prefix.
type tables struct {
	*demo.Database
	prefix string
}

type execer interface {
	ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
}

func (t tables) spell(statement string) string { return strings.ReplaceAll(statement, "@", t.prefix) }

func (t tables) exec(ctx context.Context, on execer, statement string, args ...any) error {
	_, err := on.ExecContext(ctx, t.spell(statement), args...)
	return err
}

func (t tables) number(ctx context.Context, query string) (n int, err error) {
	err = t.QueryRowContext(ctx, t.spell(query)).Scan(&n)
	return n, err
}

// entry is a row of either the summaries or the payments.
type entry struct {
	state string
	cents int
}

func (t tables) snapshot(ctx context.Context, table string) (map[string]entry, error) {
	rows, err := t.QueryContext(ctx, t.spell("SELECT id, state, cents FROM @"+table))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := map[string]entry{}
	for rows.Next() {
		var id string
		var e entry
		if err := rows.Scan(&id, &e.state, &e.cents); err != nil {
			return nil, err
		}
		all[id] = e
	}
	return all, rows.Err()
}

func total(entries map[string]entry, state string) (count, cents int) {
	for _, e := range entries {
		if e.state == state {
			count, cents = count+1, cents+e.cents
		}
	}
	return count, cents
}
