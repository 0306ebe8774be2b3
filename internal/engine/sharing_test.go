package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// share commits a transaction each millisecond, of which those that are too large conflict. It returns how many did.
func share(s *sharing, now *time.Time, span time.Duration, largest int) (conflicts int) {
	for end := now.Add(span); now.Before(end); *now = now.Add(time.Millisecond) {
		if n := s.limit(); n > largest {
			conflicts++
			s.conflicted(n, *now)
		} else {
			s.committed(0, *now)
		}
	}
	return conflicts
}

func TestUnderContentionGroupsShrinkToOneAndAreSeldomTriedAgain(t *testing.T) {
	s, now := newSharing(512), time.Unix(0, 0)
	assert.LessOrEqual(t, share(s, &now, 5*time.Minute, 1), 25)
	assert.Equal(t, 1, s.limit())

	assert.Zero(t, share(s, &now, 40*time.Second, 512))
	assert.Equal(t, 512, s.limit(), "it recovers when the contention ends")
}

func TestARareConflictLeavesGroupsLarge(t *testing.T) {
	s, now := newSharing(512), time.Unix(0, 0)
	for range 100 {
		s.conflicted(s.limit(), now)
		share(s, &now, 2*time.Second, 512)
	}
	assert.Equal(t, 512, s.limit())
}

func TestGroupsThatConflictTogetherLowerTheCeilingOnce(t *testing.T) {
	s, now := newSharing(512), time.Unix(0, 0)
	assert.True(t, s.conflicted(8, now))
	assert.False(t, s.conflicted(8, now))
	assert.Equal(t, 4, s.limit())
}

func TestFailuresShrinkGroupsUntilCommitsFollow(t *testing.T) {
	s, now := newSharing(512), time.Unix(0, 0)
	for range 10 {
		s.failed(s.limit())
	}
	assert.Equal(t, 1, s.limit())
	share(s, &now, 70*time.Millisecond, 512)
	assert.Equal(t, 512, s.limit())
}
