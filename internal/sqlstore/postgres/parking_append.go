package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/internal/safetext"
)

// Own's update waits for the appends that have locked the row.
func (l *parkingLot) Own(ctx context.Context, o parking.Owner) (unclean bool, err error) {
	err = l.write(ctx, []any{&unclean}, `INSERT INTO {owners} AS o (lot, part, token, previous) VALUES ($1::bigint, $2::bigint, $3::bigint, 0)
		ON CONFLICT (lot, part) DO UPDATE SET token = excluded.token, previous = o.token
		RETURNING previous NOT IN (0, token)`, int64(o.Partition), o.Token)
	return unclean, err
}

func (l *parkingLot) Disown(ctx context.Context, o parking.Owner) error {
	_, err := l.db.Exec(ctx, l.spell("DELETE FROM {owners} WHERE lot = $1::bigint AND part = $2::bigint AND token = $3::bigint"),
		l.id, int64(o.Partition), o.Token)
	return err
}

// appendJSON is one key's append. Its entries are Lo to Hi of the statement's lists.
type appendJSON struct {
	keyRef
	restJSON
	N           int       `json:"n"`
	NewID       int64     `json:"new_id"`
	Tail        byteaJSON `json:"key_tail"`
	Part        int       `json:"part"`
	Owner       int64     `json:"owner"`
	Lease       int64     `json:"lease"`
	Lo          int       `json:"lo"`
	Hi          int       `json:"hi"`
	Redelivered int       `json:"redelivered"` // the last of the leading entries that are
}

// The lists of the entries. A subquery parses its list once.
const (
	entryPosition = "(SELECT $4::text::bigint[])"
	entryTime     = "(SELECT $5::text::bigint[])"
	entryStart    = "(SELECT $6::text::integer[])" // of its payload in $7, and one more for the end
	entryDigest   = "substring($8::bytea FROM 16 * i - 15 FOR 16)"
)

// parkedColumns are all of a key's. An update through ON CONFLICT has to give each a value.
const parkedColumns = `(id, lot, topic, subscription, variant, key_head, key_tail, tail_hash, reason, attempts, trials, error,
	first_seq, last_seq, bytes, last_owner, last_position, oldest_at, parked_at, due_at, token, leased_until, wanted_until, unclean)`

// In planned, fresh is the first entry that is no copy. The last owner's messages
// are all in the snapshot, since Own waited for them.
var appendStatement = `WITH owners AS MATERIALIZED (
	SELECT part, token FROM {owners} WHERE lot = {lot} AND part = ANY ($9::text::bigint[]) ORDER BY part FOR SHARE
), asked AS MATERIALIZED (
	SELECT a.*, (SELECT id FROM {keys} k WHERE lot = $1::bigint AND k.key_head = a.key_head AND k.tail_hash = a.tail_hash) AS seen
	FROM json_to_recordset($2::text::json) AS a (n integer, new_id bigint, key_head bytea, key_tail bytea, tail_hash bytea,
		part bigint, owner bigint, lease bigint, lo integer, hi integer, redelivered integer, ` + restColumns + `)
	WHERE part || ':' || owner = ANY (ARRAY(SELECT part || ':' || token FROM owners))
	ORDER BY seen
), planned AS MATERIALIZED (
	SELECT a.*, k.*, a.lease <> 0 AND (k.id IS NULL OR k.leased_until <= {now} OR k.token = a.lease) AS leases,
		coalesce(CASE
			WHEN k.last_owner = a.owner THEN
				(SELECT min(i) FROM generate_series(a.lo, a.hi) AS i WHERE ` + entryPosition + `[i] > k.last_position)
			WHEN k.id IS NULL OR a.redelivered < a.lo THEN a.lo
			ELSE (SELECT coalesce(min(i), a.redelivered + 1) FROM (
				SELECT min(i) AS i FROM (
					SELECT i, ` + entryDigest + ` AS digest FROM generate_series(a.lo, a.redelivered) AS i
					UNION ALL
					SELECT 0, digest FROM {messages} WHERE key_id = k.id AND ` +
	seqBetween(fmt.Sprintf("greatest(k.first_seq, k.last_seq - %d + 1)", parking.MatchDepth), "k.last_seq") + `
				) AS digests GROUP BY digest) AS firsts WHERE i > 0)
		END, a.hi + 1) AS fresh
	FROM asked a LEFT JOIN LATERAL (
		SELECT id, first_seq, last_seq, bytes, last_owner, last_position, token, leased_until, wanted_until
		FROM {keys} WHERE id = a.seen FOR UPDATE) k ON true
), created AS (
	INSERT INTO {keys} ` + parkedColumns + `
	SELECT new_id, $1::bigint, $10::text, $11::text, $12::text, key_head, key_tail, tail_hash, reason, attempts, trials, error,
		1, hi - lo + 1, ` + entryStart + `[hi + 1] - ` + entryStart + `[lo], owner, ` + entryPosition + `[hi], ` + entryTime + `[lo],
		{now}, {now} + delay, lease, CASE WHEN leases THEN {now} + $3::bigint ELSE 0 END, 0, false
	FROM planned WHERE id IS NULL AND reason IS NOT NULL ORDER BY key_head, tail_hash
	RETURNING id
), extended AS (
	INSERT INTO {keys} ` + parkedColumns + `
	SELECT id, $1::bigint, '', '', '', key_head, '', tail_hash, '', 0, 0, '',
		0, last_seq + hi - fresh + 1, bytes + ` + entryStart + `[hi + 1] - ` + entryStart + `[fresh],
		CASE WHEN fresh <= hi THEN owner ELSE last_owner END, CASE WHEN fresh <= hi THEN ` + entryPosition + `[hi] ELSE last_position END,
		0, 0, 0, CASE WHEN leases THEN lease ELSE token END, CASE WHEN leases THEN {now} + $3::bigint ELSE leased_until END,
		CASE WHEN leases THEN 0 ELSE wanted_until END, false
	FROM planned WHERE id IS NOT NULL AND (SELECT count(*) FROM created) >= 0
	ON CONFLICT (id) DO UPDATE SET last_seq = excluded.last_seq, bytes = excluded.bytes, last_owner = excluded.last_owner,
		last_position = excluded.last_position, token = excluded.token, leased_until = excluded.leased_until, wanted_until = excluded.wanted_until
), stored AS (
	INSERT INTO {messages} (key_id, seq, published_at, digest, payload)
	SELECT key_id, base + i, ` + entryTime + `[i], ` + entryDigest + `,
		substring($7::bytea FROM ` + entryStart + `[i] FOR ` + entryStart + `[i + 1] - ` + entryStart + `[i])
	FROM (SELECT coalesce(id, new_id) AS key_id, coalesce(last_seq, 0) + 1 - fresh AS base, unnest(ARRAY(SELECT generate_series(fresh, hi))) AS i
		FROM planned WHERE (id IS NOT NULL OR reason IS NOT NULL) AND (SELECT count(*) FROM created) >= 0) AS entries
)
SELECT coalesce(string_agg(CASE WHEN id IS NULL AND reason IS NULL THEN 'g' WHEN leases THEN 'l' ELSE 'o' END || n, ' '), '') FROM planned`

func (l *parkingLot) Append(ctx context.Context, appends []parking.Append, lease time.Duration) ([]parking.Appended, error) {
	if err := ctx.Err(); err != nil || len(appends) == 0 {
		return nil, err
	}
	var (
		rows                    = make([]appendJSON, len(appends))
		parts, positions, times []int64
		starts                  = []int64{1}
		payloads, digests       = []byte{}, []byte{}
	)
	for n, a := range appends {
		ref, tail := splitKey(a.Key)
		row := appendJSON{
			keyRef: ref, restJSON: restOf(a.Park), N: n, Part: a.Owner.Partition, Owner: a.Owner.Token, Lease: a.Lease,
			Lo: len(positions) + 1, Hi: len(positions) + len(a.Entries), Redelivered: len(positions),
		}
		if a.Park != nil {
			// A key that is parked again gets a new id, and so meets none of its dead rows.
			row.NewID, row.Tail = parking.NewToken(), tail
		}
		for _, e := range a.Entries {
			if e.Redelivered && row.Redelivered == len(positions) {
				row.Redelivered++
			}
			payloads, digests = append(payloads, e.Payload...), append(digests, e.Digest[:]...)
			positions, times, starts = append(positions, e.Position), append(times, e.Time.UnixMicro()), append(starts, int64(len(payloads))+1)
		}
		rows[n], parts = row, append(parts, int64(a.Owner.Partition))
	}
	slices.Sort(parts)
	var answer string
	err := l.write(ctx, []any{&answer}, appendStatement, recordset(rows), lease.Microseconds(),
		ints(positions), ints(times), ints(starts), payloads, digests, ints(slices.Compact(parts)),
		safetext.Clip(l.sub.Topic), safetext.Clip(l.sub.Name), safetext.Clip(l.sub.Variant))
	if err != nil {
		return nil, doubtful(err)
	}
	results := make([]parking.Appended, len(appends))
	for n, outcome := range outcomes(answer, len(appends)) {
		results[n] = parking.Appended{Status: statusOf(outcome), Leased: outcome == 'l'}
	}
	return results, nil
}

// outcomes reads an answer such as "o0 g2": a letter for some of n keys. The others get 0.
func outcomes(answer string, n int) []byte {
	letters := make([]byte, n)
	for word := range strings.FieldsSeq(answer) {
		i, _ := strconv.Atoi(word[1:]) // the statement wrote it
		letters[i] = word[0]
	}
	return letters
}

func statusOf(outcome byte) parking.Status {
	switch outcome {
	case 0:
		return parking.Displaced
	case 'g':
		return parking.Gone
	}
	return parking.OK
}
