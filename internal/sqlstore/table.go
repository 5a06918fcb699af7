package sqlstore

import (
	"fmt"
	"regexp"
	"strings"
)

// The name leaves 23 of PostgreSQL's 63 bytes for suffixes.
var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,39}$`)

// Table is a checked table name. It prints quoted, ready for a statement.
type Table struct {
	schema, name string

	// found has, by name, the schema in which [Dialect.Locate] found each of the family.
	found map[string]string
}

// ParseTable checks a name such as "outbox" or, on PostgreSQL, "billing.outbox".
func ParseTable(d Dialect, name string) (Table, error) {
	if !tableName.MatchString(name) {
		return Table{}, fmt.Errorf("table name %.120q is not valid: want up to 40 lower-case letters, digits and '_', after an optional \"schema.\"", name)
	}
	t := Table{name: name}
	if schema, bare, qualified := strings.Cut(name, "."); qualified {
		t = Table{schema: schema, name: bare}
	}
	return t, d.CheckTable(t)
}

// In returns the table in a schema. found has the schemas of companions that may be elsewhere.
func (t Table) In(schema string, found map[string]string) Table {
	t.schema, t.found = schema, found
	return t
}

var placeholder = regexp.MustCompile(`\{(index )?[a-z]+(_[a-z_]+)?\}`)

// Expander returns what fills in a statement's braces. {now} becomes now. Any other
// word, such as {outbox}, stands for the table, {outbox_parked} for a companion, and
// {index outbox_due} for one without its schema.
func (t Table) Expander(now string) func(statement string) string {
	return func(statement string) string {
		return placeholder.ReplaceAllStringFunc(statement, func(word string) string {
			switch parts := placeholder.FindStringSubmatch(word); {
			case word == "{now}":
				return now
			case parts[1] != "":
				return t.With(parts[2]).Bare()
			default:
				return t.With(parts[2]).String()
			}
		})
	}
}

// Quote makes an identifier of any name.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (t Table) String() string {
	if t.Schema() == "" {
		return t.Bare()
	}
	return Quote(t.Schema()) + "." + t.Bare()
}

// Schema is the schema's name without quotes, or empty if there is none.
func (t Table) Schema() string {
	if schema, ok := t.found[t.name]; ok {
		return schema
	}
	return t.schema
}

// Bare is the quoted name without its schema, as CREATE INDEX wants an index's.
func (t Table) Bare() string { return Quote(t.name) }

// Name is the name without schema or quotes.
func (t Table) Name() string { return t.name }

// With returns the name of a companion table or index. suffix has at most 23 bytes.
func (t Table) With(suffix string) Table {
	t.name += suffix
	return t
}
