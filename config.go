package sluice

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config says how to reach a Kafka cluster. One Config serves any number of
// producers, consumers and routers. Printing or logging it shows no secret.
type Config struct {
	// Brokers are host:port addresses of some of the cluster's brokers. Required.
	Brokers []string

	// ClientID names this program in the brokers' logs and quotas. The default is "sluice".
	ClientID string

	// TLS, if set, encrypts every connection. An empty tls.Config trusts the system's roots.
	TLS *tls.Config

	// SASL, if set, authenticates every connection.
	SASL *SASL

	// Logger receives failures and changes of state, never a record's key or
	// value. The default is [slog.Default].
	Logger *slog.Logger

	// Options reach the franz-go client of everything built from this Config.
	// One that would break a promise of Sluice is refused by name.
	Options []kgo.Opt
}

// SASL is a Kafka user's credentials. Printing or logging it omits the password.
type SASL struct {
	Mechanism Mechanism
	Username  string
	Password  string
}

// Mechanism is a way to authenticate, spelled as in Kafka's own settings.
type Mechanism string

// The supported mechanisms. Others plug in through [kgo.SASL] in [Config.Options].
const (
	Plain       Mechanism = "PLAIN"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
)

// Validate reports the first field that is wrong. Constructors call it.
func (c Config) Validate() error {
	if len(c.Brokers) == 0 {
		return errors.New("sluice: Config.Brokers is empty")
	}
	for i, broker := range c.Brokers {
		// The address is not quoted here, because a URL may hold a password.
		if broker == "" || strings.ContainsAny(broker, "/@, \t\r\n") || kgo.ValidateOpts(kgo.SeedBrokers(broker)) != nil {
			return fmt.Errorf("sluice: Config.Brokers[%d] is not one host:port address", i)
		}
	}
	if c.SASL == nil {
		return nil
	}
	switch {
	case c.SASL.Mechanism != Plain && c.SASL.Mechanism != ScramSHA256 && c.SASL.Mechanism != ScramSHA512:
		return fmt.Errorf("sluice: Config.SASL.Mechanism must be %s, %s or %s", Plain, ScramSHA256, ScramSHA512)
	case c.SASL.Username == "":
		return errors.New("sluice: Config.SASL.Username is empty")
	case c.SASL.Password == "":
		return errors.New("sluice: Config.SASL.Password is empty")
	}
	return nil
}

// String describes the connection without its secrets.
func (c Config) String() string {
	brokers := make([]string, len(c.Brokers))
	for i, broker := range c.Brokers {
		brokers[i] = broker[strings.LastIndexByte(broker, '@')+1:]
	}
	sasl := "none"
	if c.SASL != nil {
		sasl = c.SASL.String()
	}
	return fmt.Sprintf("brokers=%s client=%q tls=%t sasl=%s", strings.Join(brokers, ","), c.ClientID, c.TLS != nil, sasl)
}

// Format prints [Config.String] for every verb.
func (c Config) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(c.String())) }

// MarshalJSON writes [Config.String], for loggers that encode values as JSON.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.String()) }

// String names the mechanism and the user.
func (s SASL) String() string { return fmt.Sprintf("%s(%q)", s.Mechanism, s.Username) }

// Format prints [SASL.String] for every verb.
func (s SASL) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(s.String())) }

// MarshalJSON writes [SASL.String], for loggers that encode values as JSON.
func (s SASL) MarshalJSON() ([]byte, error) { return json.Marshal(s.String()) }
