package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/database"
)

// staging is the table that Add writes to on PostgreSQL. A deferred trigger copies each row to the
// main table while its transaction commits, and only then does the row get its position. A
// transaction whose statements waited for another, or saw its writes, therefore has the later positions.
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
	// The first branch is planned once. The second is for when the main table's name may lead
	// elsewhere, as it does in a transaction that has changed its search_path since Add.
	resolves := "TG_TABLE_SCHEMA = current_schema()"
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

// check returns an error unless the trigger fires in every session. Where it does not, staged messages are not published.
// One that was disabled and then enabled in the ordinary way fails too, which keeps the sweep from what was added meanwhile.
func (s staging) check(ctx context.Context, q database.Querier) error {
	found, err := numbers(ctx, q, `SELECT 1 FROM pg_trigger
		WHERE tgrelid = to_regclass($1::text) AND tgfoid = to_regproc($2::text) AND tgenabled = 'A'`, s.table.String(), s.trigger().String())
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: trigger %s on table %s is missing, or not set to ENABLE ALWAYS, so what is added may not be published",
			ErrSchema, s.trigger().Local(), s.table)
	}
	return err
}

// sweep deletes the rows that have been copied, a few pages at a time. One page can point to a hundred large messages.
func (s staging) sweep(ctx context.Context, db *store) error {
	const step = 32 // pages
	var pages int64
	err := db.transact(ctx, func(ctx context.Context, tx database.Querier) error {
		return tx.Query(ctx, database.Into(&pages), "SELECT pg_relation_size($1::text::regclass) / current_setting('block_size')::bigint", s.table.String())
	})
	// An empty table gets one step too, for its check.
	for from := int64(0); from < max(pages, 1) && err == nil; from += step {
		err = db.transact(ctx, func(ctx context.Context, tx database.Querier) error { return s.clear(ctx, tx, from, from+step) })
	}
	return err
}

// clear deletes the rows of a range of pages. Its lock keeps the trigger as the check has found it.
func (s staging) clear(ctx context.Context, tx database.Querier, from, to int64) error {
	if _, err := tx.Exec(ctx, "LOCK TABLE {staged} IN ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	if err := s.check(ctx, tx); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "DELETE FROM {staged} WHERE ctid >= $1::text::tid AND ctid < $2::text::tid", fmt.Sprintf("(%d,0)", from), fmt.Sprintf("(%d,0)", to))
	return err
}
