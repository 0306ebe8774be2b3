package registry_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/sluice/sluice/codec/registry"
	"github.com/sluice/sluice/codec/registry/internal/shoppb"
)

func mixedMembers(client *registry.Client) []registry.Member {
	return []registry.Member{
		must(registry.Avro[Customer](client, customerConfig)),
		must(registry.JSON[Invoice](client, invoiceConfig)),
		must(registry.Proto[*shoppb.Order](client, registry.CodecConfig{})),
		must(registry.Proto[*shoppb.Refund](client, registry.CodecConfig{GUIDHeader: true})),
	}
}

func TestOneOfCarriesEveryMembersType(t *testing.T) {
	t.Parallel()
	c := must(registry.OneOf[any](registry.OneOfConfig{Members: mixedMembers(newFake(t).client())}))
	for _, event := range []any{customer, invoice, order, &shoppb.Refund{OrderId: 7}} {
		r := encode(t, c, event)
		got := decode(t, c, r)
		require.IsType(t, event, got)
		require.Equal(t, r, encode(t, c, got))
	}
	for _, stranger := range []any{nil, &customer} {
		_, err := tryEncode(t, c, stranger)
		requirePermanent(t, err, fmt.Sprintf("has the type %T", stranger))
	}
}

func TestOneOfRefusesOtherTypesUnlessAllowed(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	cfg := registry.OneOfConfig{Members: mixedMembers(f.client())}
	err := decodeError(t, must(registry.OneOf[any](cfg)), hi(f))
	require.ErrorIs(t, err, registry.ErrOtherType)
	requirePermanent(t, err, `"string"`)

	cfg.AllowOthers = true
	c := must(registry.OneOf[any](cfg))
	require.Nil(t, decode(t, c, hi(f)))
	requirePermanent(t, decodeError(t, c, framed(f.add("s", sr.TypeJSON, "{}"), '1')), "no name or title")
}

func TestOneOfUsesAnAvroUnionOfReferences(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.add("shop.Address", sr.TypeAvro, addressAvro)
	f.add("shop.Customer", sr.TypeAvro, customerAvro, ref("shop.Address"))
	id := f.add("t-value", sr.TypeAvro, `["shop.Customer", "shop.Address"]`, ref("shop.Customer"), ref("shop.Address"))

	client := f.client()
	cfg := customerConfig
	cfg.Mode = registry.Newest
	c := must(registry.OneOf[any](registry.OneOfConfig{Members: []registry.Member{
		must(registry.Avro[Customer](client, cfg)),
		must(registry.Avro[Address](client, registry.CodecConfig{Schema: addressAvro, Mode: registry.Newest})),
	}}))
	require.Equal(t, customer, decode(t, c, encode(t, c, any(customer))))
	r := encode(t, c, any(Address{"a"}))
	require.Equal(t, framed(id, 2, 2, 'a').Value, r.Value)
	require.Equal(t, Address{"a"}, decode(t, c, r))
	requirePermanent(t, decodeError(t, c, framed(id, 4)), "index 2")
}

func TestAvroUnionAsTheCodecsOwnSchema(t *testing.T) {
	t.Parallel()
	c := must(registry.Avro[*string](newFake(t).client(), registry.CodecConfig{Schema: `["null", "string"]`}))
	for _, v := range []*string{nil, new("hi")} {
		require.Equal(t, v, decode(t, c, encode(t, c, v)))
	}
}

func TestOneOfFollowsAvroAliases(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	renamed := `{"type": "record", "name": "shop.Place", "aliases": ["Address"], "fields": [` + field("city", "string") + `]}`
	c := must(registry.OneOf[any](registry.OneOfConfig{Members: []registry.Member{must(registry.Avro[Address](f.client(), registry.CodecConfig{Schema: renamed}))}}))
	require.Equal(t, Address{"a"}, decode(t, c, framed(f.add("s", sr.TypeAvro, addressAvro), 2, 'a')))
}

func TestOneOfConfigErrorsNameTheMember(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	client := f.client()
	texts := stringCodec(client)
	for want, members := range map[string][]registry.Member{
		"Members is empty":              nil,
		"Members[0] is nil":             {nil},
		"Members[1] is nil":             {texts, (*registry.Codec[int])(nil)},
		"Members[1] has another Client": {texts, stringCodec(f.client())},
		"Members[1] repeats the type":   {texts, texts},
		"Members[1] repeats the AVRO":   {texts, must(registry.Avro[[]byte](client, stringConfig))},
		"Members[0] has a schema":       {must(registry.JSON[int](client, registry.CodecConfig{}))},
	} {
		_, err := registry.OneOf[any](registry.OneOfConfig{Members: members})
		require.ErrorContains(t, err, "registry: OneOfConfig."+want)
	}
	cfg := registry.OneOfConfig{Members: []registry.Member{texts}}
	_, err := registry.OneOf[fmt.Stringer](cfg)
	require.ErrorContains(t, err, "not a concrete fmt.Stringer")
	_, err = registry.OneOf[string](cfg)
	require.ErrorContains(t, err, "needs an interface")
}
