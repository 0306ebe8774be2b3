// Package exchange provides durable queues in Redis, and exchanges that route
// messages to them, for one-to-one messaging, work distribution, one-to-many
// and many-to-many.
//
// [New] makes a [Broker] of a Redis client, and [Broker.DeclareQueue] a [Queue].
// [Queue.Send] stores messages, and a [Worker] runs a typed handler on them.
//
// # Deliveries
//
// Delivery is at least once. [Queue.Receive] returns the oldest visible
// messages and hides them for the queue's read timeout, on Redis's clock. Each
// delivery has its own [Receipt], which works in any process until that timeout
// passes: [Queue.Delete] finishes the message, [Queue.Extend] buys time,
// [Queue.Release] hands it back and [Queue.Reject] moves it to the dead queue.
// Otherwise it comes again, up to the queue's delivery limit. [Queue.Redrive]
// sends dead messages back.
//
// # Exchanges
//
// An [Exchange] copies each message to all its queues ([Fanout]) or sends it to
// the one that its ID names ([ByID]). A publish stores every copy or none.
// [Topics] applies the same rules to Kafka topics. Package exchangehttp serves
// queues and exchanges over HTTP.
//
// # Cost
//
// A send, a receive, a delete and a publish are each one round trip to Redis,
// whose time grows with the batch and hardly with the backlog. Batches are much
// cheaper per message. A waiting receiver blocks on a connection of the
// client's pool. Messages are as durable as the Redis that holds them.
package exchange
