package lease_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/lease"
)

const term = 30 * time.Second

func TestALeaseIsKeptThroughPassingErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		until, calls := time.Now().Add(term), 0
		k := lease.Keep(until, func(context.Context) (time.Time, error) {
			assert.True(t, time.Now().Before(until))
			if calls++; calls%3 != 0 {
				return time.Time{}, io.EOF
			}
			until = time.Now().Add(term)
			return until, nil
		}, func(err error) { t.Error(err) })
		time.Sleep(10 * term)
		k.Stop()
		require.True(t, time.Now().Before(until))
	})
}

func TestALostLeaseIsReportedOnceAndInTime(t *testing.T) {
	for name, c := range map[string]struct {
		renew lease.Renew
		after time.Duration
	}{
		"taken":   {func(context.Context) (time.Time, error) { return time.Time{}, lease.ErrLost }, term / 3},
		"failing": {func(context.Context) (time.Time, error) { return time.Time{}, io.EOF }, term},
		"hanging": {func(ctx context.Context) (time.Time, error) { <-ctx.Done(); return time.Time{}, ctx.Err() }, term},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				var reports []time.Time
				k := lease.Keep(start.Add(term), c.renew, func(err error) {
					assert.ErrorIs(t, err, lease.ErrLost)
					reports = append(reports, time.Now())
				})
				time.Sleep(3 * term)
				k.Stop()
				require.Len(t, reports, 1)
				require.WithinRange(t, reports[0], start.Add(c.after-10*time.Millisecond), start.Add(c.after))
			})
		})
	}
}

func TestStopEndsARenewalAndReportsNoLoss(t *testing.T) {
	for work, want := range map[time.Duration]int{term / 4: 0, term / 2: 1} {
		synctest.Test(t, func(t *testing.T) {
			ended := 0
			k := lease.Keep(time.Now().Add(term), func(ctx context.Context) (time.Time, error) {
				<-ctx.Done()
				ended++
				return time.Time{}, ctx.Err()
			}, func(err error) { t.Error(err) })
			time.Sleep(work)
			stopped := time.Now()
			k.Stop()
			k.Stop()
			require.Equal(t, want, ended)
			require.Zero(t, time.Since(stopped))
			time.Sleep(term)
			require.Equal(t, want, ended)
		})
	}
}
