// Package dedup remembers which ids have been handled, so that work which is
// delivered twice is done once.
//
// A consumer needs only a store: [NewRedis] to share it between processes, or
// [NewMemory] for one process. Callers outside Kafka, such as an RPC handler,
// wrap their work in [Do] or [TryDo].
//
// # How it works
//
// An id is absent, claimed or done. A worker claims it, which takes a short
// lease; renews the lease while it works; and then either marks the id done or,
// if the work failed, releases it. A worker that dies leaves only a lease, so
// its id is handled again and never skipped. Whatever a store forgets can
// likewise cause a repeat, never a skip.
//
// # What it cannot do
//
// No store can make an outside side effect and its done mark atomic. A crash
// between the two repeats the work. Where that must not happen, pass the id on
// to the other system as its idempotency key.
package dedup
