package dedup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/engine/hold"
	"github.com/sluice/sluice/internal/lease"
)

// Store keeps the state of ids. Most programs pass one to a consumer or to [Do]
// and call only Lookup and Forget themselves. Package deduptest checks an
// implementation.
//
// Methods are called from many goroutines and must not keep their slices. After
// an error, any part of the call may have taken effect, and the same call may be
// made again.
type Store interface {
	// Claim tries to take a lease on each claim's Key for its Token. It sets
	// State to Acquired, Busy or Done, and Until on those acquired. A token
	// acquires what it already holds. Of copies of one key, at most the first
	// is acquired.
	Claim(ctx context.Context, claims []Claim) error

	// Renew extends the leases and sets Until. If a token no longer holds its
	// key, it returns ErrLeaseLost.
	Renew(ctx context.Context, claims []Claim) error

	// Complete marks the keys done, whoever holds them now. The marks become
	// visible in order: if the call is cut short, none exists without those
	// before it. That holds only while the store still has their claims.
	Complete(ctx context.Context, claims []Claim) error

	// Release makes absent each key that its token still holds. It is not
	// called for a claim that was passed to Complete.
	Release(ctx context.Context, claims []Claim) error

	// Lookup reports whether a key is Absent, Busy or Done.
	Lookup(ctx context.Context, key Key) (State, error)

	// Forget makes a key absent, so that its work can be done again.
	Forget(ctx context.Context, key Key) error
}

// ErrLeaseLost means that a claim lapsed or was taken over. It is the cause of
// the cancellation of work that was running under it.
var ErrLeaseLost = lease.ErrLost

// Key is an id within a scope. The same id in two scopes is two keys.
type Key struct{ Scope, ID string }

// Claim is one worker's bid for one key.
type Claim struct {
	Key   Key
	Token Token
	State State
	// Until is the time on the caller's clock before which an acquired lease has surely not lapsed.
	Until time.Time
}

// Token names the owner of a claim. Claims made at about the same time share a
// Batch, from [NewBatch], and differ in Index.
type Token struct {
	Batch uint64
	Index uint16
}

const (
	batchBits = hold.BatchBits
	batchMask = 1<<batchBits - 1
)

// NewBatch returns a 60-bit number for [Token.Batch] that no other call returns, in any process.
func NewBatch() uint64 { return hold.NewBatch() }

// State is what a store knows of a key.
type State uint8

// The states of a key.
const (
	Absent   State = iota // never seen, released, lapsed or forgotten
	Acquired              // held by the claim that asked
	Busy                  // held by someone else
	Done                  // handled
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s > Done {
		return fmt.Sprintf("State(%d)", s)
	}
	return [...]string{"absent", "acquired", "busy", "done"}[s]
}

// digest stands for a key. A collision would skip a record, so it must stay
// long and cryptographic.
type digest [16]byte

func (k Key) digest() digest {
	var buf [192]byte
	b := binary.AppendUvarint(buf[:0], uint64(len(k.Scope)))
	sum := sha256.Sum256(append(append(b, k.Scope...), k.ID...))
	return digest(sum[:])
}

// durations applies the defaults and limits of the TTL and Lease fields of a config.
func durations(config string, ttl, lease time.Duration) (_, _ time.Duration, err error) {
	const tenYears = 10 * 365 * 24 * time.Hour
	ttl, lease = cmp.Or(ttl, 24*time.Hour), cmp.Or(lease, 15*time.Second)
	switch {
	case ttl < time.Second || ttl > tenYears:
		err = errors.New("dedup: " + config + ".TTL must be from one second to ten years")
	case lease < time.Second || lease > time.Hour:
		err = errors.New("dedup: " + config + ".Lease must be from one second to one hour")
	}
	return ttl, lease, err
}
