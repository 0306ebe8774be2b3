package deduptest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dedup/deduptest"
)

// careless releases a key whoever holds it.
type careless struct{ dedup.Store }

func (s careless) Release(ctx context.Context, claims []dedup.Claim) (err error) {
	for _, c := range claims {
		err = errors.Join(err, s.Forget(ctx, c.Key))
	}
	return err
}

func TestABrokenStoreIsToldWhichRulesItBreaks(t *testing.T) {
	err := deduptest.Check(t.Context(), func(ttl, lease time.Duration) (dedup.Store, error) {
		store, err := dedup.NewMemory(dedup.MemoryConfig{TTL: ttl, Lease: lease})
		return careless{store}, err
	})
	require.ErrorContains(t, err, `OnlyTheOwnerRenewsOrReleases, in batches of 1: looking up "0": got absent, want busy`)
	require.ErrorContains(t, err, "DoneStaysDoneAfterALapsedOwnerReleases, in batches of 40")
	require.NotContains(t, err.Error(), "AReleasedIDCanBeClaimed")
}

func TestAStoreThatCannotBeOpenedFails(t *testing.T) {
	err := deduptest.Check(t.Context(), func(_, _ time.Duration) (dedup.Store, error) { return nil, errors.ErrUnsupported })
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
