package registry_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/sluice/sluice/codec/registry"
	"github.com/sluice/sluice/codec/registry/internal/shoppb"
)

// protoText is a file as a real registry returns it.
func protoText(messagesBefore int, body string) string {
	var text strings.Builder
	text.WriteString("syntax = \"proto3\";\r\n// message Comment {}\r\npackage shop;\r\nimport \"other.proto\";\r\nenum E { E0 = 0; }\r\n")
	for i := range messagesBefore {
		fmt.Fprintf(&text, "message M%d {}\n", i)
	}
	return text.String() + body
}

func TestProtoIndexPathsHaveTheReferenceBytes(t *testing.T) {
	t.Parallel()
	const refund = "message Refund { int64 order_id = 1; }"
	for name, tt := range map[string]struct {
		text string
		path []byte
	}{
		"[0]":   {protoText(0, refund), []byte{0x00}},
		"[2]":   {protoText(2, refund), []byte{0x02, 0x04}},
		"[1,0]": {protoText(1, "message Outer { map<string, string> m = 1; "+refund+" }"), []byte{0x04, 0x02, 0x00}},
		"[64]":  {protoText(64, refund), []byte{0x02, 0x80, 0x01}},
	} {
		f := newFake(t)
		want := framed(f.add("t-value", sr.TypeProtobuf, tt.text), append(tt.path, 0x08, 7)...)
		c := must(registry.Proto[*shoppb.Refund](f.client(), registry.CodecConfig{Mode: registry.Newest, Aliases: []string{"shop.Outer.Refund"}}))
		require.Equal(t, want.Value, encode(t, c, &shoppb.Refund{OrderId: 7}).Value, name)
		require.EqualValues(t, 7, decode(t, c, want).OrderId, name)
	}
}

// It is not parallel, because it counts the process's allocations.
func TestBadProtoIndexPathsFailWithoutALargeAllocation(t *testing.T) {
	f := newFake(t)
	c := must(registry.Proto[*shoppb.Order](f.client(), registry.CodecConfig{}))
	decode(t, c, encode(t, c, order))
	id := must(must(sr.NewClient(sr.URLs(f.URL()))).SchemaByVersion(t.Context(), "t-value", 1)).ID

	for _, tt := range []struct {
		want string
		path []byte
	}{
		{"no valid count", nil},
		{"no valid count", []byte{0x80}},
		{"no valid count", []byte{0x01}},
		{"no valid count", []byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff")},
		{"cut off", []byte{0x04, 0x02}},
		{"cut off", []byte{0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01}},
		{"index 0 is not among the schema's 0", append([]byte{0x80, 0x80, 0x80, 0x01}, make([]byte, 1<<20)...)},
		{"index 3 is not among the schema's 3", []byte{0x02, 0x06}},
		{"index -1", []byte{0x02, 0x01}},
		{"wire-format", []byte{0x00, 0x08}},
	} {
		r := framed(id, tt.path...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := decodeError(t, c, r)
		runtime.ReadMemStats(&after)
		requirePermanent(t, err, tt.want)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(256<<10))
	}
}

func TestProtoRefusesAnotherMessageOfTheSameShape(t *testing.T) {
	t.Parallel()
	client := newFake(t).client()
	r := encode(t, must(registry.Proto[*shoppb.Shipment_Parcel](client, registry.CodecConfig{})), &shoppb.Shipment_Parcel{Code: "p"})
	pallets := must(registry.Proto[*shoppb.Shipment_Pallet](client, registry.CodecConfig{}))
	requirePermanent(t, decodeError(t, pallets, r), `"shop.Shipment.Parcel", not PROTOBUF type "shop.Shipment.Pallet"`)

	_, err := tryEncode(t, pallets, nil)
	requirePermanent(t, err, "the message is nil")
}

func TestUnparsableProtoSchemaIsPermanent(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	c := must(registry.Proto[*shoppb.Order](f.client(), registry.CodecConfig{}))
	for _, text := range []string{"message Order {", "AAAA"} {
		requirePermanent(t, decodeError(t, c, framed(f.add("s", sr.TypeProtobuf, text), 0)), "parsing the registry's PROTOBUF schema")
	}
}
