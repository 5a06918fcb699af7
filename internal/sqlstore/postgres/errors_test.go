package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/internal/sqlstore"
)

type stateError string

func (e stateError) Error() string    { return string(e) }
func (e stateError) SQLState() string { return string(e) }

func TestIsDown(t *testing.T) {
	for err, want := range map[error]bool{
		stateError("57P01"): true, stateError("08006"): true, stateError("53300"): true,
		io.ErrUnexpectedEOF: true, &net.OpError{Err: errors.New("refused")}: true,
		stateError("23505"): false, stateError("57014"): false, stateError("40001"): false,
		context.DeadlineExceeded: false, context.Canceled: false, sql.ErrNoRows: false,
	} {
		if got := isDown(fmt.Errorf("wrapped: %w", err)); got != want {
			t.Errorf("IsDown(%v) = %v", err, got)
		}
	}
}

func FuzzParseTable(f *testing.F) {
	for _, seed := range []string{"outbox", "a.b", "a.b.c", `x"; DROP TABLE y; --`, "", "Outbox", "a\n", strings.Repeat("a", 41)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		table, err := sqlstore.ParseTable(Dialect{}, name)
		if err != nil {
			return
		}
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") != "" || len(table.Name()) > 40 ||
			strings.ReplaceAll(table.String(), `"`, "") != name {
			t.Fatalf("%q was accepted as %s", name, table)
		}
	})
}
