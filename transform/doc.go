// Package transform turns the records of some topics into records of others,
// exactly once: outputs, dead letters and input offsets commit together in a
// Kafka transaction, or not at all.
//
// Give [New] a group, topics, an output and a handler, then call [Transformer.Run].
//
// # What is exact
//
// A reader of committed data, as every Sluice consumer is, sees the outputs of
// each input once, and those of one input partition in order. The handler itself
// runs again after a crash, a rebalance or an abort, so whatever it does outside
// Kafka can happen twice.
//
// # Failures
//
// What a handler returns decides what happens next:
//
//	outputs, or none         they commit with the input's offset
//	an error, or a panic     it is retried, up to MaxAttempts; only its partition waits
//	sluice.Permanent(err)    it is not retried
//	sluice.Unavailable(err)  no attempt is used; all partitions hold while one probes
//
// An output that cannot be encoded, or that Kafka refuses, counts as a failure of
// its input, none of whose outputs are then committed. An input that cannot be
// decoded or has no attempts left goes to [Config.DeadLetters]. Without that
// topic its partition stays blocked and keeps trying, which is logged and shown
// by [Transformer.Readiness].
//
// # Cost
//
// The loop is serial: it polls, handles what came, and commits. Handlers run
// before the transaction opens, so a slow one holds up no reader of the output.
// A commit takes some milliseconds whatever its size, so transactions grow with
// the backlog, up to [Limits]. To use more cores, run more members of the group.
package transform
