package dedup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzReceipt(f *testing.F) {
	f.Add([]byte{0, 0, 0, 9}, uint16(0), uint16(65535))
	f.Fuzz(func(t *testing.T, junk []byte, a, b uint16) {
		r := newReceipt([]Claim{{Token: Token{Index: a}}, {Token: Token{Index: b}}})
		for _, index := range []uint16{a - 1, a, a + 1, b - 8, b, b + 8} {
			require.Equal(t, index == a || index == b, r.has(index))
		}
		require.True(t, (r + receipt(junk)).has(a))
		receipt(junk).has(a)
		if v := value(junk); v.live(time.Unix(0, 0)) && v.isClaim() {
			require.Equal(t, junk[claimSize-1], byte(v.token().Index))
		}
	})
}
