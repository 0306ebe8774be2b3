package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestItShowsEveryPattern(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, time.Second))

	// Which worker gets which image varies.
	resized := regexp.MustCompile(`  worker [1-3] resized image (\d)\n`)
	var images []string
	for _, match := range resized.FindAllStringSubmatch(out.String(), -1) {
		images = append(images, match[1])
	}
	require.ElementsMatch(t, strings.Split("123456789", ""), images)
	require.Equal(t, `One to one: a queue with one receiver
  inbox got "hello"
  inbox got "goodbye"
Work distribution: three workers share a queue
One to many: a FANOUT exchange copies to every queue
  billing got "order 7"
  shipping got "order 7"
Many to many: two senders, and an ID exchange that picks each message's queue
  europe got "web order for Oslo"
  europe got "app order for Oslo"
  asia got "web order for Seoul"
  asia got "app order for Seoul"
Read timeout: a message that is not deleted comes back after 1s
  delivery 1 of "monthly report": too late to delete, the receipt is stale
  delivery 2 of "monthly report": deleted
`, resized.ReplaceAllString(out.String(), ""))
}
