package track

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// fetchAll adds the offsets below n that no earlier owner finished.
func fetchAll(t *Tracker[int], n int64, epoch int32) (*Block[int], []int64) {
	var offsets []int64
	for offset := t.Next().Offset; offset < n; offset++ {
		if !t.Restored().In(epoch).Contains(offset) {
			offsets = append(offsets, offset)
		}
	}
	return t.Add(Range{t.Next().Offset, n}, epoch, offsets, 0), offsets
}

// If it named any other, a key's later record could count as finished while an earlier one did not.
func TestPastTheFirstOffsetThatItLeavesOutMetadataNamesOnlyPins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const n = 200
		tracker, pinned := New[int](Point{0, 0}), map[int64]bool{}
		for range 3 { // owners
			block, offsets := fetchAll(tracker, n, 0)
			finished := map[int64]bool{}
			for offset := range int64(n) {
				finished[offset] = true
			}
			for i, offset := range offsets {
				fate := rapid.IntRange(0, 9).Draw(t, "fate")
				if finished[offset] = offset > 0 && fate < 6; finished[offset] {
					if fate == 5 {
						pinned[offset] = true
						tracker.Pin(offset)
					}
					tracker.Finish(block, i, 1)
				}
			}
			metadata, _ := tracker.Metadata(log, rapid.IntRange(40, 200).Draw(t, "limit"))
			tracker, _ = Resume[int](tracker.Commit(), metadata, log)
			leftOut := false
			for offset := range int64(n) {
				named := tracker.Restored().In(0).Contains(offset)
				require.False(t, named && (!finished[offset] || leftOut && !pinned[offset]), "offset %d", offset)
				leftOut = leftOut || finished[offset] && !named
				pinned[offset] = pinned[offset] && named
			}
		}
	})
}

// scattered has finished every second of 1,000 offsets, and pinned 901.
func scattered(t *Tracker[int], epoch int32, pin bool) {
	block, offsets := fetchAll(t, 1000, epoch)
	for i, offset := range offsets {
		if offset%2 == 1 {
			t.Finish(block, i, 1)
		}
	}
	if pin {
		t.Pin(901)
	}
}

func handOn(t *Tracker[int]) *Tracker[int] {
	metadata, _ := t.Metadata(log, 48)
	next, _ := Resume[int](t.Commit(), metadata, log)
	return next
}

func TestAPinOutlastsAnyNumberOfOwnersButNotItsRecordComingAgain(t *testing.T) {
	tracker := New[int](Point{0, 0})
	for owner := range 5 {
		scattered(tracker, 0, owner == 0)
		tracker = handOn(tracker)
		require.True(t, tracker.Restored().In(0).Contains(901))
		require.False(t, tracker.Restored().In(0).Contains(899))
	}
	scattered(tracker, 1, false) // a later leader's records are all handled
	require.False(t, handOn(tracker).Restored().In(1).Contains(901))
}

func TestAPinThatWasNamedWithAllTheRestStaysAPin(t *testing.T) {
	tracker := New[int](Point{0, 0})
	scattered(tracker, 0, true)
	metadata, whole := tracker.Metadata(log, MaxMetadata)
	require.True(t, whole)
	tracker, _ = Resume[int](tracker.Commit(), metadata, log)
	require.True(t, handOn(tracker).Restored().In(0).Contains(901))
}

func TestAPinIsWrittenAsARangeWithAPaddedLength(t *testing.T) {
	tracker := New[int](Point{0, 0})
	scattered(tracker, 0, true)
	metadata, whole := tracker.Metadata(log, 48)
	require.False(t, whole)
	require.Equal(t, "sluice.v1.5cVplJY0To4BAQEBAQEBAQH9BoEAbZ0H6w", metadata)
}
