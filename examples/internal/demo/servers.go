package demo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/redis/rueidis"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// Kafka reads the connection from a client.properties file or, if path is
// empty, from the KAFKA_ variables. The brokers are then the given ones, or
// KAFKA_BOOTSTRAP_SERVERS, or localhost:9092.
func Kafka(path string, brokers ...string) (sluice.Config, error) {
	if path != "" {
		return sluice.ConfigFromFile(path)
	}
	const name = "KAFKA_BOOTSTRAP_SERVERS"
	if err := os.Setenv(name, cmp.Or(strings.Join(brokers, ","), os.Getenv(name), "localhost:9092")); err != nil {
		return sluice.Config{}, err
	}
	return sluice.ConfigFromEnv()
}

// ScratchKafka is [Kafka] for a run that needs nothing but Go: if nothing names
// a cluster, it takes one from sluicetest. The caller calls stop.
func ScratchKafka(path string, brokers ...string) (kafka sluice.Config, stop func(), err error) {
	if path != "" || len(brokers) > 0 || os.Getenv("KAFKA_BOOTSTRAP_SERVERS") != "" {
		kafka, err = Kafka(path, brokers...)
		return kafka, func() {}, err
	}
	env, err := sluicetest.Start()
	if err != nil {
		return kafka, nil, err
	}
	return env.Kafka, env.Close, nil
}

// Redis connects to REDIS_URL, or to localhost:6379. The caller closes the client.
func Redis() (rueidis.Client, error) {
	option, err := rueidis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil { // which may quote the password
		return nil, errors.New("REDIS_URL must look like redis://user:password@host:6379/0, or start with rediss:// for TLS")
	}
	option.DisableCache = true
	client, err := rueidis.NewClient(option)
	if err != nil {
		return nil, fmt.Errorf("connecting to Redis at %s: %w", strings.Join(option.InitAddress, ","), err)
	}
	return client, nil
}

// ScratchRedis is to [Redis] as [ScratchKafka] is to [Kafka].
func ScratchRedis() (client rueidis.Client, stop func(), err error) {
	if os.Getenv("REDIS_URL") != "" {
		if client, err = Redis(); err != nil {
			return nil, nil, err
		}
		return client, client.Close, nil
	}
	env, err := sluicetest.Start()
	if err != nil {
		return nil, nil, err
	}
	return env.Redis, env.Close, nil
}
