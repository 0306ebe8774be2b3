package sluice

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/twmb/franz-go/plugin/kslog"
)

// ClientOptions are the options of a franz-go client that connects as Sluice's
// do, for work of your own such as creating topics with package kadm.
func (c Config) ClientOptions() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.ClientID(cmp.Or(c.ClientID, "sluice")),
		kgo.WithLogger(quietLogger{kslog.New(cmp.Or(c.Logger, slog.Default()))}),
		// Short enough that a dead first address leaves time for the next at the start.
		kgo.DialTimeout(3 * time.Second),
		// The default of five seconds would be added to every change of leader.
		kgo.MetadataMinAge(time.Second),
	}
	if c.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(c.TLS))
	}
	if s := c.SASL; s != nil {
		switch s.Mechanism {
		case Plain:
			opts = append(opts, kgo.SASL(plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()))
		case ScramSHA256:
			opts = append(opts, kgo.SASL(scram.Auth{User: s.Username, Pass: s.Password}.AsSha256Mechanism()))
		case ScramSHA512:
			opts = append(opts, kgo.SASL(scram.Auth{User: s.Username, Pass: s.Password}.AsSha512Mechanism()))
		}
	}
	return append(opts, c.Options...)
}

// quietLogger shows franz-go's many info lines only when debug lines are wanted.
type quietLogger struct{ kgo.Logger }

func (l quietLogger) Level() kgo.LogLevel {
	if level := l.Logger.Level(); level != kgo.LogLevelInfo {
		return level
	}
	return kgo.LogLevelWarn
}
