package database

import "context"

// SchemaCacher is an [Engine] whose connections each keep a copy of the schema.
type SchemaCacher interface {
	// ReloadSchema returns the statement that renews the copy, if an outdated
	// one could explain err. The statement that failed has then done nothing.
	ReloadSchema(err error) string
}

func (p sqlPool) Exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	err = p.onCurrentSchema(ctx, func(q sqlQuerier) (began bool, err error) {
		rows, err = q.Exec(ctx, statement, args...)
		return false, err
	})
	return rows, err
}

func (p sqlPool) Query(ctx context.Context, each func(Row) error, statement string, args ...any) error {
	return p.onCurrentSchema(ctx, func(q sqlQuerier) (began bool, err error) {
		err = q.Query(ctx, func(row Row) error {
			began = true
			return each(row)
		}, statement, args...)
		return began, err
	})
}

// onCurrentSchema believes that a name is missing only of a connection that has just read the schema.
// A statement that began to give rows missed none, whatever its reader says.
func (p sqlPool) onCurrentSchema(ctx context.Context, run func(sqlQuerier) (began bool, err error)) error {
	began, err := run(p.sqlQuerier)
	cacher, caches := p.engine.(SchemaCacher)
	if err == nil || began || !caches {
		return err
	}
	reload := cacher.ReloadSchema(err)
	if reload == "" {
		return err
	}
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, reload); err != nil {
		return err
	}
	_, err = run(sqlQuerier{conn, p.engine})
	return err
}
