// Package demo lets the examples run with nothing installed, and on real
// servers when BUS_URL and DATABASE_URL are set.
package demo

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
	_ "modernc.org/sqlite"             // registers "sqlite"

	"github.com/lanebus/lanebus/transports"
)

// RunID returns a new suffix for names, so that runs on one server never meet.
func RunID() string { return strings.ToLower(rand.Text()[:8]) }

// BusURL returns BUS_URL, or else a log in memory. A memory broker always gets
// a name, so that several buses can share it.
func BusURL() string {
	given := strings.TrimSpace(os.Getenv("BUS_URL"))
	if given == "" {
		return "memory://demo"
	}
	if u, err := transports.ParseURL(given); err == nil && u.Scheme == "memory" && len(u.Hosts) == 0 {
		u.Hosts = []string{"demo"}
		return u.String()
	}
	return given
}

// Database is PostgreSQL at DATABASE_URL, or else a temporary SQLite file.
type Database struct {
	*sql.DB
	Postgres bool
	dir      string
}

// OpenDatabase connects, or creates the temporary file.
func OpenDatabase(ctx context.Context) (*Database, error) {
	given := strings.TrimSpace(os.Getenv("DATABASE_URL"))
	if given == "" {
		return openSQLite()
	}
	// The driver's own complaint about a URL could quote its password.
	if u, err := url.Parse(given); err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return nil, errors.New("DATABASE_URL is not a valid postgres:// URL; leave it unset for SQLite")
	}
	db, err := sql.Open("pgx", given)
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL: %w", err)
	}
	const connections = 16
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("DATABASE_URL: %w", err), db.Close())
	}
	return &Database{DB: db, Postgres: true}, nil
}

func openSQLite() (*Database, error) {
	dir, err := os.MkdirTemp("", "lanebus-")
	if err != nil {
		return nil, err
	}
	// The file is thrown away, so it need not survive a power cut.
	const settings = "?_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_txlock=immediate"
	db, err := sql.Open("sqlite", filepath.Join(dir, "demo.db")+settings)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	// SQLite has one writer, and a queue for the connection is fairer than its lock.
	db.SetMaxOpenConns(1)
	return &Database{DB: db, dir: dir}, nil
}

// Close disconnects, and deletes the temporary file.
func (d *Database) Close() error {
	return errors.Join(d.DB.Close(), os.RemoveAll(d.dir))
}

// SerialKey returns the definition of a primary key that rises with each insert.
func (d *Database) SerialKey() string {
	if d.Postgres {
		return "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
	}
	return "integer PRIMARY KEY AUTOINCREMENT"
}

// DropTables drops every table whose name starts with prefix, even after ctx has ended.
func (d *Database) DropTables(ctx context.Context, prefix string) error {
	if !d.Postgres {
		return nil // the whole file goes
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	var tables sql.NullString
	err := d.QueryRowContext(ctx, `SELECT string_agg(quote_ident(tablename), ', ') FROM pg_tables
		WHERE schemaname = current_schema() AND starts_with(tablename, $1)`, prefix).Scan(&tables)
	if err != nil || !tables.Valid {
		return err
	}
	_, err = d.ExecContext(ctx, "DROP TABLE "+tables.String) //nolint:gosec // the database quoted the names
	return err
}
