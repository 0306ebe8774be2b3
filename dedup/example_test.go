package dedup_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/sluicetest"
)

func ExampleDo() {
	ctx := context.Background()
	env, err := sluicetest.Start()
	if err != nil {
		log.Panic(err)
	}
	defer env.Close()

	store, err := dedup.NewRedis(env.Redis, dedup.RedisConfig{Prefix: env.Name("shop")})
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()

	for range 2 {
		key := dedup.Key{Scope: "payments", ID: "order-17"}
		ran, err := dedup.Do(ctx, store, key, func(context.Context) error {
			fmt.Println("charging the card")
			return nil
		})
		fmt.Println("ran:", ran, "error:", err)
	}
	// Output:
	// charging the card
	// ran: true error: <nil>
	// ran: false error: <nil>
}
