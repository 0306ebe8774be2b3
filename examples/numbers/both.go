package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/examples/internal/demo"
)

// runBoth adds a suffix to the topic, and deletes the topic at the end.
func runBoth(ctx context.Context, flags *flag.FlagSet, args []string) error {
	o := newOptions(flags)
	if err := o.parseForPublishing(flags, args); err != nil {
		return err
	}
	kafka, stopKafka, err := demo.ScratchKafka("", o.brokers()...)
	if err != nil {
		return err
	}
	defer stopKafka()
	o.kafka, o.topic, o.group = kafka, demo.Unique(o.topic), demo.Unique("numbers")
	if err := demo.CreateTopic(ctx, kafka, o.topic, o.partitions); err != nil {
		return err
	}
	defer demo.DeleteTopics(kafka, o.topic)

	var written, read meter
	o.noLogs = o.noLogs || !isTerminal(os.Stderr)
	stopProgress := o.showProgress(100*time.Millisecond, func() {
		fmt.Fprintf(os.Stderr, "written %3d%%  read %3d%%\r", 100*written.count.Load()/o.events, 100*read.count.Load()/o.events)
	})
	check := newChecker(o.partitions)
	group, running := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(running)
	defer stop()
	group.Go(func() error {
		defer stop()
		return consume(running, o, &read, check.saw)
	})
	group.Go(func() error {
		defer stop() // or the consumer would wait for ever for a number that was lost
		if err := publish(running, o, &written); err != nil {
			return err
		}
		awaitCommits(running, o)
		return nil
	})
	err = group.Wait()
	stopProgress()

	fmt.Println(written.summary("wrote", "writes"))
	fmt.Println(read.summary("read", "reads"))
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if err := check.verify(o.events); err != nil {
		return err
	}
	fmt.Printf("verified: each of %d numbers came once and in order\n", o.events)
	return nil
}

// awaitCommits returns when the group has committed the end of the topic, or ctx ends.
func awaitCommits(ctx context.Context, o *options) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		lags, err := consumer.GroupLag(ctx, o.kafka, o.group, o.topic)
		if err == nil && !slices.ContainsFunc(lags, func(l consumer.Lag) bool { return l.Behind() > 0 }) {
			return
		}
	}
}

// checker expects, of three partitions, 0, 3, 6... in the first and 1, 4, 7... in the second.
type checker []struct {
	want int64
	err  error
}

func newChecker(partitions int) checker {
	c := make(checker, partitions)
	for partition := range c {
		c[partition].want = int64(partition)
	}
	return c
}

func (c checker) saw(partition int32, n int64) {
	p := &c[partition]
	if n != p.want && p.err == nil {
		p.err = fmt.Errorf("partition %d gave %d where %d was due", partition, n, p.want)
	}
	p.want += int64(len(c))
}

func (c checker) verify(events int64) error {
	for partition, p := range c {
		switch {
		case p.err != nil:
			return p.err
		case p.want < events:
			return fmt.Errorf("partition %d never gave %d", partition, p.want)
		}
	}
	return nil
}
