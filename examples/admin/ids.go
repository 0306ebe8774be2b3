package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/examples/internal/demo"
)

func getID(ctx context.Context, flags *flag.FlagSet, args []string) error {
	return lookUp(ctx, flags, args, func(_ dedup.Store, key dedup.Key, state dedup.State) error {
		fmt.Printf("%s is %s\n", describe(key), state)
		return nil
	})
}

func forgetID(ctx context.Context, flags *flag.FlagSet, args []string) error {
	return lookUp(ctx, flags, args, func(store dedup.Store, key dedup.Key, state dedup.State) error {
		switch state {
		case dedup.Absent:
			fmt.Printf("%s is absent: nothing to forget\n", describe(key))
			return nil
		case dedup.Busy: // forgetting it would let a second worker start beside the first
			return fmt.Errorf("%s is being handled: try again when that has ended", describe(key))
		}
		if err := store.Forget(ctx, key); err != nil {
			return err
		}
		fmt.Printf("%s is forgotten\n", describe(key))
		return nil
	})
}

func describe(key dedup.Key) string { return fmt.Sprintf("id %q in scope %q", key.ID, key.Scope) }

// lookUp finds the state of the id that the arguments name, and passes it on.
func lookUp(ctx context.Context, flags *flag.FlagSet, args []string, then func(dedup.Store, dedup.Key, dedup.State) error) error {
	group := flags.String("group", "", "with -topic, names a consumer's default scope, group/topic")
	topic := flags.String("topic", "", "the topic that the record was first written to")
	scope := flags.String("scope", "", "the scope, if the consumer sets Dedup.Scope")
	generation := flags.Int("generation", 0, "the consumer's Dedup.Generation")
	prefix := flags.String("prefix", "", "the store's RedisConfig.Prefix, if it sets one")
	demo.Parse(flags, args, "ID")
	if named := *scope != ""; named == (*group != "") || named == (*topic != "") {
		return errors.New("give either -group and -topic, or -scope")
	}
	settings := consumer.Dedup[[]byte]{Scope: *scope, Generation: *generation}
	key := dedup.Key{Scope: settings.ScopeOf(*group, *topic), ID: flags.Arg(0)}

	redis, err := demo.Redis()
	if err != nil {
		return err
	}
	defer redis.Close()
	store, err := dedup.NewRedis(redis, dedup.RedisConfig{Prefix: *prefix})
	if err != nil {
		return err
	}
	defer store.Close()
	state, err := store.Lookup(ctx, key)
	if err != nil {
		return err
	}
	return then(store, key, state)
}
