package exchangehttp

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatIsKeptForClientsIsBounded(t *testing.T) {
	var h handles[string]
	open := func(name string) *string { return &name }
	for i := range 3 * mostHandles {
		name := strconv.Itoa(i)
		require.Equal(t, name, *h.get(name, open))
		require.LessOrEqual(t, len(h.byName), mostHandles)
	}
	long := strings.Repeat("x", longestName+1)
	require.Equal(t, long, *h.get(long, open))
	require.NotContains(t, h.byName, long)
}
