package guard_test

import (
	"io"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/guard"
)

func TestAPanicBecomesAnErrorAndAResultStaysAsItIs(t *testing.T) {
	guarded := func(f func() error) (err error) { defer guard.Recover(&err); return f() }
	require.NoError(t, guarded(func() error { return nil }))
	require.Same(t, io.EOF, guarded(func() error { return io.EOF }))
	require.EqualError(t, guarded(func() error { panic("boom") }), "panic: boom")
	require.ErrorContains(t, guarded(func() error { return (*fs.PathError)(nil) }), "panic in the returned *fs.PathError")
}

func TestAnArmedResultIsAnErrorEvenAfterAPanicThatRecoverCannotSee(t *testing.T) {
	t.Setenv("GODEBUG", "panicnil=1")
	armed := func(f func() error) (err error) { defer guard.Recover(guard.Arm(&err)); return f() }
	require.NoError(t, armed(func() error { return nil }))
	require.EqualError(t, armed(func() error { panic(nil) }), "the function did not return")
}
