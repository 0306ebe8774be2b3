package outbox_test

import (
	"context"
	"database/sql"
	"encoding/hex"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/internal/database"
	"github.com/sluice/sluice/internal/testing/pgtest"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/outbox"
	"github.com/sluice/sluice/sluicetest"
)

func fixture(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestVersion1IsWrittenAsItsFixturesSayAndStillOpens(t *testing.T) {
	onEach(t, func(t *testing.T, b *backend) {
		tables := fixture(t, map[bool]string{true: "v1-postgres.sql", false: "v1-sqlite.sql"}[b.postgres])
		versions, err := b.schema("")
		require.NoError(t, err)
		require.Equal(t, tables, versions[0])
		_, err = b.Exec(t.Context(), tables)
		require.NoError(t, err)

		r := newRig(t, b, sluicetest.NewInProcess(t))
		r.topic = r.createTopic("orders")
		r.configure(outbox.Config[string]{})
		r.add(message{ID: "id-1", Key: []byte("k"), Value: "v", Headers: sluice.Headers{{Key: "h", Value: []byte("x")}}, Time: time.UnixMilli(1_700_000_000_000)})
		var stored []byte
		require.NoError(t, b.Query(r.ctx, database.Into(&stored), "SELECT record FROM sluice_outbox"))
		record := strings.TrimSpace(fixture(t, "v1-record.hex"))
		require.Equal(t, record, hex.EncodeToString(stored))

		// A held row of the same topic and key, which is not due, shows that lanes are named as they were.
		const lane = "-2451099436179926759"
		r.exec(b, "INSERT INTO sluice_outbox_held (position, topic, record, added_ms, lane) VALUES (100, 'orders', $1, 1, "+lane+")", stored)
		r.exec(b, "INSERT INTO sluice_outbox_holds VALUES ("+lane+", 1, 9000000000000, 100, 'refused')")
		relay := r.start(outbox.RelayConfig{})
		r.awaitBacklog(relay, 2, 2)
		require.NoError(t, relay.Drop(r.ctx, 100))
		got := r.read(1)[0]
		require.Equal(t, []any{"id-1", "k", "v", "h", int64(1_700_000_000_000)},
			[]any{idOf(got), string(got.Key), string(got.Value), got.Headers[0].Key, got.Timestamp.UnixMilli()})
	})
}

func TestMissingOrNewerTablesAreAClearErrorAtTheStart(t *testing.T) {
	onEach(t, func(t *testing.T, b *backend) {
		check := func(want string) {
			_, opening := b.open(outbox.Config[string]{Codec: codec.String()})
			relay, err := b.relay(sluice.Config{Brokers: []string{"127.0.0.1:1"}}, outbox.RelayConfig{})
			require.NoError(t, err)
			for _, err := range []error{opening, relay.Run(t.Context()), relay.WaitStarted(t.Context())} {
				require.ErrorIs(t, err, outbox.ErrSchema)
				require.ErrorContains(t, err, want)
			}
		}
		check("call outbox.Migrate")
		require.NoError(t, b.migrate(""))
		_, err := b.Exec(t.Context(), "INSERT INTO sluice_outbox_schema VALUES ('outbox', 99)")
		require.NoError(t, err)
		check("is at version 99")
	})
}

func TestARefusedLoginIsAnErrorAtTheStartWithNoSecretInIt(t *testing.T) {
	t.Parallel()
	b := onPgx(t, pgtest.URL(t)+"&password=hunter2")
	_, opening := b.open(outbox.Config[string]{Codec: codec.String()})
	relay, err := b.relay(sluice.Config{Brokers: []string{"127.0.0.1:1"}}, outbox.RelayConfig{})
	require.NoError(t, err)
	for _, err := range []error{opening, relay.Run(t.Context()), b.migrate("")} {
		require.ErrorContains(t, err, "refused access")
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheDocumentedPrivilegesSufficeAndARelayThatCannotDeleteDoesNotStart(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	r := newRig(t, onPgx(t, url), sluicetest.New(t))
	var schema string
	require.NoError(t, r.Query(r.ctx, database.Into(&schema), "SELECT current_schema()"))
	grant := func(rights string) { r.exec(r, "GRANT "+rights+" TO "+schema) } // the role is named after it
	r.exec(r, "CREATE ROLE "+schema)
	t.Cleanup(func() {
		_, err := r.Exec(context.Background(), "DROP OWNED BY "+schema+"; DROP ROLE "+schema)
		assert.NoError(t, err)
	})
	grant("USAGE ON SCHEMA " + schema)
	grant("SELECT ON sluice_outbox_schema")
	grant("INSERT ON sluice_outbox_staged")
	grant("SELECT, INSERT ON sluice_outbox")
	limited := newRig(t, onPgx(t, url+"&role="+schema), r.env)
	limited.put("a1")
	relay, err := limited.relay(r.env.Kafka, outbox.RelayConfig{})
	require.NoError(t, err)
	require.ErrorContains(t, relay.Run(r.ctx), "permission denied")

	grant("SELECT, INSERT, UPDATE, DELETE ON sluice_outbox, sluice_outbox_held, sluice_outbox_holds, sluice_outbox_lease")
	grant("SELECT, DELETE ON sluice_outbox_staged")
	limited.start(outbox.RelayConfig{})
	limited.expect("a1")
	r.awaitSwept()
}

func TestATableInANamedSchemaWorksOffTheSearchPath(t *testing.T) {
	r := postgresRig(t)
	var schema string
	require.NoError(t, r.Query(r.ctx, database.Into(&schema), "SELECT current_schema()"))
	table := schema + ".events"
	require.NoError(t, r.migrate(table))
	r.configure(outbox.Config[string]{Table: table})
	tx := r.begin(sql.LevelDefault)
	r.exec(tx, "SET LOCAL search_path = pg_catalog")
	require.NoError(t, tx.add(keyed("a1")...))
	require.NoError(t, tx.commit())
	r.start(outbox.RelayConfig{Table: table})
	r.expect("a1")
}

func TestManyReplicasMigrateAtOnceATableOfAnyName(t *testing.T) {
	everywhere(t, func(r *rig) {
		const table = `Odd "$$ '%s {now} $1 ?;--`
		var replicas sync.WaitGroup
		for range 4 {
			replicas.Go(func() { assert.NoError(r, r.migrate(table)) })
		}
		replicas.Wait()
		r.configure(outbox.Config[string]{Table: table})
		r.put("a1", "a2")
		r.awaitBacklog(r.start(outbox.RelayConfig{Table: table}), 0, 0)
		r.expect("a1 a2")
		if r.postgres {
			testkit.Eventually(r, "the sweep", func() bool { return r.number("SELECT count(*) FROM "+database.Quote(table+"_staged")) == 0 })
			tx := r.stage(keyed("a3")...)
			r.exec(tx, "SET LOCAL search_path = pg_catalog")
			require.NoError(r, tx.commit())
			r.expect("a1 a2 a3")
		}
	})
}
