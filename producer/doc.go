// Package producer writes typed messages to Kafka.
//
// [New] returns a [Producer]. Every write is idempotent and waits for all
// in-sync replicas, and the messages that one goroutine sends to a partition
// are written in that order. There are three ways to send:
//
//   - [Producer.Send] waits for one message and returns its position.
//   - [Producer.SendBatch] waits for many, each of which succeeds or fails by itself.
//   - [Producer.SendAsync] waits only for room in the buffer, and reports to a callback.
//
// [NewTransactional] returns a [Transactional], whose batches are written
// whole or not at all, across topics.
//
// # Outcomes
//
// An error means that the message was not written, unless it wraps
// [ErrOutcomeUnknown]. Ending a context ends the wait, not the write. A message
// that a broker refuses fails alone, with an error marked [sluice.Permanent].
//
// # Cost
//
// A message is encoded and copied before the call returns, so its bytes are
// the caller's again at once. Memory is bounded by [Config.BufferBytes]. Calls
// that wait are sent at once, and share requests with concurrent calls.
package producer
