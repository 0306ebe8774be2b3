package sluice_test

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/sluice/sluice"
)

func ExampleConfig() {
	password := "from a secret store"
	kafka := sluice.Config{
		Brokers: []string{"one.example:9093", "two.example:9093"},
		TLS:     &tls.Config{},
		SASL:    &sluice.SASL{Mechanism: sluice.ScramSHA512, Username: "billing", Password: password},
	}
	fmt.Println(kafka)
	// Output: brokers=one.example:9093,two.example:9093 client="" tls=true sasl=SCRAM-SHA-512("billing")
}

func ExampleConfigFromFile() {
	kafka, err := sluice.ConfigFromFile("testdata/java.properties")
	fmt.Println(kafka.Brokers, kafka.SASL, err)
	// Output: [one.example:9092 two.example:9092] SCRAM-SHA-512("alice") <nil>
}

func ExamplePermanent() {
	err := fmt.Errorf("billing: %w", sluice.Permanent(errors.New("the amount is negative")))
	fmt.Println(err)
	fmt.Println(sluice.IsPermanent(err), sluice.IsUnavailable(err))
	// Output:
	// billing: the amount is negative
	// true false
}
