package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/consumer"
)

// These rows time a member's start, a second member's start, and a stop, with a
// backlog and a handler that takes a millisecond.
func init() {
	s := suite{name: "lifecycle", records: 1_000_000, fill: fill(6, keyedNumbers(10_000)), contestants: map[string]contestant{}}
	for i, event := range []string{"start", "rebalance", "stop"} {
		ours, theirs := "Sluice "+event, "franz-go "+event
		s.contestants[ours], s.contestants[theirs] = timing(i, sluiceMember), timing(i, franzMember)
		s.rows = append(s.rows, row{name: "wide/" + event, ours: ours, theirs: []string{theirs}, unit: "ms", lower: true})
	}
	suites = append(suites, s)
}

// groupMember handles records until ctx ends.
type groupMember func(ctx context.Context, t *trial, group string, handle func()) error

func timing(event int, member groupMember) contestant {
	return func(ctx context.Context, t *trial) (score, error) {
		ctx, stop := context.WithTimeout(ctx, time.Minute)
		defer stop()
		group, ended := t.Name("bench"), make(chan error, 2)
		var took [3]time.Duration
		for i := range 2 {
			began, working := time.Now(), make(chan struct{})
			first := sync.OnceFunc(func() { close(working) })
			go func() { ended <- member(ctx, t, group, func() { first(); time.Sleep(time.Millisecond) }) }()
			select {
			case <-working:
				took[i] = time.Since(began)
			case err := <-ended:
				return 0, errors.Join(errors.New("a member handled nothing"), err)
			}
		}
		began := time.Now()
		stop()
		err := errors.Join(<-ended, <-ended)
		took[2] = time.Since(began)
		return score(took[event].Seconds() * 1000), err
	}
}

func sluiceMember(ctx context.Context, t *trial, group string, handle func()) error {
	c, err := consumer.New(t.Kafka, consumer.Config[int]{Group: group, Topics: []string{t.topic}, Codec: numberCodec{}, Handler: handling(func(int) { handle() })})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func franzMember(ctx context.Context, t *trial, group string, handle func()) error {
	client, err := t.franz(kgo.ConsumerGroup(group), kgo.ConsumeTopics(t.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		client.PollRecords(ctx, 1).EachRecord(func(*kgo.Record) { handle() })
	}
	return nil
}
