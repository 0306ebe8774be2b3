package guard_test

import (
	"io"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/guard"
)

func TestAPanicBecomesAnErrorAndAResultStaysAsItIs(t *testing.T) {
	for name, guarded := range map[string]func(func() error) error{
		"plain": func(f func() error) (err error) { defer guard.Recover(&err); return f() },
		"armed": func(f func() error) (err error) { defer guard.RecoverArmed(guard.Arm(&err)); return f() },
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, guarded(func() error { return nil }))
			require.Same(t, io.EOF, guarded(func() error { return io.EOF }))
			require.EqualError(t, guarded(func() error { panic("boom") }), "panic: boom")
			require.ErrorContains(t, guarded(func() error { return (*fs.PathError)(nil) }), "panic in the returned *fs.PathError")
		})
	}
}
