package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/database"
)

// How a missing position is told from a late one, on PostgreSQL.
//
// nextval locks its sequence until the transaction ends, and an uncached
// sequence gives out values in order. So once position p is visible, whoever
// drew a lower one has either ended or shows in pg_locks. When all who showed
// there have ended, a new snapshot holds every event up to p that will ever exist.
//
// That needs no timeout, no transaction ID and no state, so neither a slow
// commit, an unrelated transaction nor a restored dump can mislead it.

const (
	gapWarning = 5 * time.Second

	// preparedPrefix starts the name of a prepared transaction, which has no process.
	preparedPrefix = "prepared@"
)

var gapPace = backoff.Policy{Min: time.Millisecond, Max: 100 * time.Millisecond}

// settled returns a position up to which no more events can appear. It is above
// after unless there are no later events, and waits as long as that takes.
func (t *eventTable) settled(ctx context.Context, after int64, limit int) (int64, error) {
	unbroken, last, err := t.survey(ctx, after, limit)
	if err != nil || unbroken > after || last == after {
		return unbroken, err
	}
	suspects, err := t.appenders(ctx)
	since, warned := time.Now(), false
	for polls := 1; err == nil && len(suspects) > 0; polls++ {
		if !warned && time.Since(since) > gapWarning {
			warned = true
			t.log.Warn("feed: waiting for open transactions that have appended events",
				"table", t.bare, "position", after, "pid@transaction", strings.Join(suspects, " "))
		}
		if !gapPace.Wait(ctx, polls) {
			return 0, ctx.Err()
		}
		if unbroken, _, err = t.survey(ctx, after, 1); err != nil || unbroken > after {
			return unbroken, err
		}
		var open []string
		open, err = t.appenders(ctx)
		suspects = stillOpen(suspects, open)
	}
	if err == nil {
		// Only passing a gap can lose an event, and the table may have changed since the last.
		err = t.checkOrigin(ctx)
	}
	return last, err
}

// stillOpen narrows the suspects down. One that has vanished may have been
// prepared, which renames it, so the prepared transactions then become suspects.
func stillOpen(suspects, open []string) []string {
	isPrepared := func(name string) bool { return strings.HasPrefix(name, preparedPrefix) }
	vanished := slices.ContainsFunc(suspects, func(name string) bool { return !isPrepared(name) && !slices.Contains(open, name) })
	return slices.DeleteFunc(open, func(name string) bool {
		return !slices.Contains(suspects, name) && (!vanished || !isPrepared(name))
	})
}

// survey looks at the next positions, and returns the last one before a gap and
// the last of all. Each is after if there is none.
func (t *eventTable) survey(ctx context.Context, after int64, limit int) (unbroken, last int64, err error) {
	err = t.get(ctx, []any{&unbroken, &last}, fmt.Sprintf(`
		SELECT coalesce(max(p) FILTER (WHERE p - n = $1::bigint), $1::bigint), coalesce(max(p), $1::bigint)
		FROM (SELECT p, dense_rank() OVER (ORDER BY p) AS n
			FROM (SELECT %[1]s::bigint AS p FROM %[2]s e WHERE %[1]s > $1::bigint ORDER BY %[1]s LIMIT $2) next) ranked`,
		t.position, t.name), after, int64(limit))
	return unbroken, last, err
}

// watchedSequence finds the sequence of column $2 of table $1 anew each time, since a restore renumbers it.
const watchedSequence = `coalesce((
		SELECT q.seqrelid FROM pg_attribute c
		JOIN pg_attrdef a ON a.adrelid = c.attrelid AND a.adnum = c.attnum
		JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_class'::regclass
		JOIN pg_sequence q ON q.seqrelid = d.refobjid
		WHERE c.attrelid = $1::text::regclass AND c.attname = $2::text LIMIT 1
	), pg_get_serial_sequence($1::text, $2::text)::regclass::oid)`

const appendersQuery = `
	SELECT s.seqcache, s.seqmin, s.seqincrement > 0 AND NOT s.seqcycle, pg_is_in_recovery(), coalesce((
		SELECT string_agg(coalesce(l.pid || '@', '` + preparedPrefix + `') || l.virtualtransaction, ' ') FROM pg_locks l
		WHERE l.locktype = 'relation' AND l.relation = s.seqrelid AND l.mode = 'RowExclusiveLock'
			AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())), '')
	FROM pg_sequence s
	WHERE s.seqrelid = ` + watchedSequence

// appenders names the open transactions that have drawn a position. It fails if
// the table is one for which that would prove nothing.
func (t *eventTable) appenders(ctx context.Context) ([]string, error) {
	var (
		cache, least    int64
		rising, standby bool
		names           string
	)
	err := t.get(ctx, []any{&cache, &least, &rising, &standby, &names}, appendersQuery, t.name, t.column)
	switch {
	case errors.Is(err, database.ErrNoRows):
		return nil, fmt.Errorf("column %q has no sequence, want an identity or serial column", t.column)
	case err != nil:
		return nil, err
	case cache != 1:
		return nil, fmt.Errorf("the sequence of column %q has CACHE %d, want 1: cached values are used out of order", t.column, cache)
	case !rising:
		return nil, fmt.Errorf("the sequence of column %q falls or cycles, want one that only rises", t.column)
	case least < 1:
		return nil, fmt.Errorf("the sequence of column %q has MINVALUE %d, want 1 or more: a feed reads only positions above 0", t.column, least)
	case standby:
		return nil, errors.New("the server is a standby, which cannot see the primary's open transactions")
	}
	return strings.Fields(names), nil
}
