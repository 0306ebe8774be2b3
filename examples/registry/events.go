package main

import (
	"errors"

	"github.com/sluice/sluice/codec/registry"
)

//go:generate protoc --go_out=. --go_opt=paths=source_relative paid.proto

// Event is a Placed (Avro), a *Paid (protobuf) or a Shipped (JSON).
type Event interface{ isEvent() }

func (Placed) isEvent()  {}
func (*Paid) isEvent()   {}
func (Shipped) isEvent() {}

// Placed is the first event of an order.
type Placed struct {
	Item     string `avro:"item"`
	Quantity int32  `avro:"quantity"`
}

// Shipped is the last event of an order.
type Shipped struct {
	Carrier string `json:"carrier"`
}

// The producer still writes the first version of Placed. The consumer reads with the second.
const (
	placedV1 = `{"type": "record", "name": "orders.Placed", "fields": [
		{"name": "item", "type": "string"}
	]}`
	placedV2 = `{"type": "record", "name": "orders.Placed", "fields": [
		{"name": "item", "type": "string"},
		{"name": "quantity", "type": "int", "default": 1}
	]}`
	shippedSchema = `{"title": "orders.Shipped", "type": "object", "required": ["carrier"],
		"properties": {"carrier": {"type": "string", "minLength": 1}}}`
)

// eventCodec reads and writes all three events, each under a subject of its own.
func eventCodec(client *registry.Client, placedSchema string, guidHeader bool) (*registry.Codec[Event], error) {
	config := func(schema string) registry.CodecConfig {
		return registry.CodecConfig{Schema: schema, Subject: registry.TopicRecordName, GUIDHeader: guidHeader}
	}
	placed, placedErr := registry.Avro[Placed](client, config(placedSchema))
	paid, paidErr := registry.Proto[*Paid](client, config(""))
	shipped, shippedErr := registry.JSON[Shipped](client, config(shippedSchema))
	if err := errors.Join(placedErr, paidErr, shippedErr); err != nil {
		return nil, err
	}
	return registry.OneOf[Event](registry.OneOfConfig{Members: []registry.Member{placed, paid, shipped}})
}
