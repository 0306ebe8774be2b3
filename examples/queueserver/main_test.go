package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/sluicetest"
)

// start runs a server, and returns the line that it printed and a function that stops it.
func start(t *testing.T, o options) (banner string, stop func()) {
	o.listen = "127.0.0.1:0"
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := o.run(ctx, out)
		out.CloseWithError(err)
		done <- err
	}()
	banner, err := bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)
	return banner, func() {
		cancel()
		require.NoError(t, <-done)
	}
}

func call(t *testing.T, banner, token, method, path, body string) string {
	request, err := http.NewRequestWithContext(t.Context(), method, strings.Fields(banner)[1]+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.Status + " " + string(text)
}

func send(t *testing.T, banner, token string) {
	require.Contains(t, call(t, banner, token, "POST", "/queue/new", `{"queueId":"q","readTimeout":30,"maxBatch":10}`), "202 Accepted")
	require.Contains(t, call(t, banner, token, "POST", "/message/new", `{"queueId":"q","messages":[{"messageId":"1","content":"hello"}]}`), "202 Accepted")
}

func TestItServesOnInProcessRedisAndSaysSo(t *testing.T) {
	banner, stop := start(t, options{token: "secret"})
	defer stop()
	require.Contains(t, banner, "in-process Redis")
	send(t, banner, "secret")
	require.Contains(t, call(t, banner, "wrong", "GET", "/message/get?queueId=q", ""), "401 Unauthorized")
	require.Contains(t, call(t, banner, "secret", "GET", "/message/get?queueId=q", ""), `"content":"hello"`)
}

func TestMessagesInRedisOutlastTheServer(t *testing.T) {
	env := sluicetest.New(t)
	addr := env.RedisOption.InitAddress[0]
	o := options{redisURL: "redis://" + addr, namespace: env.Name("queueserver")}
	banner, stop := start(t, o)
	require.Contains(t, banner, "Redis at "+addr)
	send(t, banner, "")
	stop()

	banner, stop = start(t, o)
	defer stop()
	require.Contains(t, call(t, banner, "", "GET", "/message/get?queueId=q", ""), `"content":"hello"`)
}

func TestOffLoopbackItRequiresAToken(t *testing.T) {
	for listen, open := range map[string]bool{":8080": true, "0.0.0.0:8080": true, "[::]:8080": true, "": true, "127.0.0.1:8080": false, "[::1]:8080": false} {
		_, err := options{listen: listen}.address()
		require.Equal(t, open, err != nil, listen)
		_, err = options{listen: listen, token: "secret"}.address()
		require.NoError(t, err)
	}
}

func TestABadURLIsRefusedWithoutShowingItsPassword(t *testing.T) {
	err := options{listen: "127.0.0.1:0", redisURL: "redis://user:hunter2%zz@127.0.0.1:1"}.run(t.Context(), io.Discard)
	require.ErrorContains(t, err, "REDIS_URL")
	require.NotContains(t, err.Error(), "hunter2")
}
