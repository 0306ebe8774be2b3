package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

const want = `order 42 placed: 1 x kettle
order 42 paid: 2999 cents
order 42 shipped by post
`

func TestInProcessRegistry(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, "", false))
	require.Equal(t, want, out.String())
}

func TestNamedRegistryWithGUIDHeaders(t *testing.T) {
	t.Parallel()
	server := srfake.New(srfake.WithAuth("Basic dXNlcjpzZWNyZXQ=")) // user:secret
	defer server.Close()
	as := func(user string) string { return strings.Replace(server.URL(), "://", "://"+user+"@", 1) }

	var out strings.Builder
	require.ErrorContains(t, run(t.Context(), &out, as("user:wrong"), true), "refused the credentials")
	require.NoError(t, run(t.Context(), &out, as("user:secret"), true))
	require.Equal(t, want, out.String())

	client, err := sr.NewClient(sr.URLs(as("user:secret")))
	require.NoError(t, err)
	subjects, err := client.Subjects(t.Context())
	require.NoError(t, err)
	require.Len(t, subjects, 4, "the key and three events")
}
