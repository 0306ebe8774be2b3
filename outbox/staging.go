package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/database"
)

// staging is the table that Add writes to on PostgreSQL. A deferred trigger copies each row to the
// main table while its transaction commits, and only then does the row get its position. A
// transaction that waited for another, or saw its writes, therefore has the later positions.
//
// A staged row that others can see has been copied, and is garbage. So the table needs neither an
// index nor the write-ahead log, which makes this cheaper than numbering a row again in place.
//
// SQLite needs none of this, since it has one writer at a time.
type staging struct{ table, main database.Table }

func (t tables) staging() staging { return staging{t.main.With("_staged"), t.main} }

// trigger names both the trigger and its function.
func (s staging) trigger() database.Table { return s.main.With("_enqueue") }

func (s staging) create() []string {
	// The first branch is planned once. The second is for when the main table's name leads
	// elsewhere, as it does in a transaction that has changed its search_path since Add.
	resolves := "pg_table_is_visible(TG_RELID)"
	if s.table.String() != s.table.Local() {
		resolves = fmt.Sprintf("to_regclass(%s) = TG_RELID", literal(s.table.String()))
	}
	body := fmt.Sprintf("BEGIN IF %s THEN INSERT INTO %s (topic, record) VALUES (NEW.topic, NEW.record);"+
		" ELSE EXECUTE 'INSERT INTO ' || quote_ident(TG_TABLE_SCHEMA) || %s USING NEW.topic, NEW.record; END IF; RETURN NEW; END",
		resolves, s.main, literal("."+s.main.Local()+" (topic, record) VALUES ($1, $2)"))
	return []string{
		fmt.Sprintf("CREATE UNLOGGED TABLE %s (topic text, record bytea)", s.table),
		fmt.Sprintf("CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %s", s.trigger(), literal(body)),
		fmt.Sprintf("CREATE CONSTRAINT TRIGGER %s AFTER INSERT ON %s DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION %s()",
			s.trigger().Local(), s.table, s.trigger()),
		// Bulk loaders set session_replication_role, which turns ordinary triggers off.
		fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", s.table, s.trigger().Local()),
	}
}

// literal quotes text for PostgreSQL, with dollars that it does not contain.
func literal(text string) string {
	tag := "$$"
	for strings.Index(text+tag, tag) < len(text) {
		tag = "$q" + tag[1:]
	}
	return tag + text + tag
}

// check returns an error unless the trigger is there and fires. Without it, no staged message would be published.
func (s staging) check(ctx context.Context, q database.Querier) error {
	found, err := numbers(ctx, q, `SELECT 1 FROM pg_trigger
		WHERE tgrelid = to_regclass($1::text) AND tgfoid = to_regproc($2::text) AND tgenabled IN ('A', 'O')`, s.table.String(), s.trigger().String())
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: trigger %s on table %s is missing or disabled, so what is added would not be published", ErrSchema, s.trigger().Local(), s.table)
	}
	return err
}

// sweep deletes the rows that have been copied. It takes a few pages at a time, so that no statement runs for long.
func (s staging) sweep(ctx context.Context, db *store) error {
	const step = 2048 // pages
	var pages int64
	err := db.pool.Query(ctx, database.Into(&pages), "SELECT pg_relation_size($1::text::regclass) / current_setting('block_size')::bigint", s.table.String())
	for from := int64(0); from < pages && err == nil; from += step {
		err = db.transact(ctx, func(ctx context.Context, tx database.Querier) error {
			if err := s.check(ctx, tx); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "DELETE FROM {staged} WHERE ctid >= $1::text::tid AND ctid < $2::text::tid", fmt.Sprintf("(%d,0)", from), fmt.Sprintf("(%d,0)", from+step))
			return err
		})
	}
	return err
}
