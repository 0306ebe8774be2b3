// Package outbox publishes messages to Kafka if, and only if, a database
// transaction commits.
//
// [Outbox.Add] stores messages in a table, within the caller's transaction. A
// [Relay] moves them from there to Kafka. Run one in every replica: one of them
// leads, and another takes over when it stops. [Migrate] makes the tables, or
// [Schema] gives their SQL to a migration tool.
//
// It works on PostgreSQL through [Pgx] or [Postgres], also behind PgBouncer in
// transaction mode, and on [SQLite].
//
// # Promises
//
// Every message of a committed transaction is published, and none of any other.
// After a crash some may be published again, under the same id, so a consumer
// with an inbox applies each exactly once.
//
// The messages of a key go out in the order in which their transactions
// committed, wherever in those Add was called. Add takes no lock for that: rows
// get their place in line during the commit. Two transactions whose commits overlap
// may go out in either order.
//
// A message that Kafka refuses holds back the later ones of its key, and no
// others. It shows in the log, in [Relay.Health] and in [Relay.Refused], and is
// tried again until Kafka takes it or an operator calls [Relay.Drop].
//
// # Cost
//
// Add is one statement on PostgreSQL, however many messages it has. The relay
// moves up to 10,000 rows in one Kafka transaction, and uses up to five of the
// pool's connections, each for a moment.
package outbox
