package registry_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/sluice/sluice/codec/registry"
)

func record(name string, fields ...string) string {
	return fmt.Sprintf(`{"type": "record", "name": %q, "fields": [%s]}`, name, strings.Join(fields, ","))
}

func field(name, typ string) string { return fmt.Sprintf(`{"name": %q, "type": %q}`, name, typ) }

func ref(name string) sr.SchemaReference {
	return sr.SchemaReference{Name: name, Subject: name, Version: 1}
}

func TestAvroIsResolvedToTheReadersSchema(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	client := f.client()
	r := framed(f.add("s", sr.TypeAvro, record("User", field("gone", "string"), field("nick", "string"), field("n", "int"))), 2, 'x', 2, 'z', 14)

	type user struct {
		N    int64  `avro:"n"`
		Name string `avro:"name"`
		Tier string `avro:"tier"`
	}
	evolved := record("User", field("n", "long"), `{"name": "name", "type": "string", "aliases": ["nick"]}`, `{"name": "tier", "type": "string", "default": "free"}`)
	require.Equal(t, user{7, "z", "free"}, decode(t, must(registry.Avro[user](client, registry.CodecConfig{Schema: evolved})), r))

	noDefault := record("User", field("tier", "string"))
	requirePermanent(t, decodeError(t, must(registry.Avro[user](client, registry.CodecConfig{Schema: noDefault})), r), "tier")

	err := decodeError(t, must(registry.Avro[user](client, registry.CodecConfig{Schema: record("Other", field("n", "long"))})), r)
	require.ErrorIs(t, err, registry.ErrOtherType)

	asWritten := must(registry.Avro[map[string]any](client, registry.CodecConfig{}))
	require.Equal(t, map[string]any{"gone": "x", "nick": "z", "n": int32(7)}, decode(t, asWritten, r))
	_, err = tryEncode(t, asWritten, nil)
	require.ErrorContains(t, err, "only reads")

	require.EqualValues(t, 1, f.requests.Load(), "the codecs share the client's cache")
}

func TestAvroSchemaIsInferred(t *testing.T) {
	t.Parallel()
	client := newFake(t).client()
	r := encode(t, must(registry.Avro[Customer](client, registry.CodecConfig{})), customer)
	pointers := must(registry.Avro[*Customer](client, registry.CodecConfig{}))
	require.Equal(t, &customer, decode(t, pointers, r))
	require.Equal(t, r, encode(t, pointers, &customer))
	_, err := tryEncode(t, pointers, nil)
	requirePermanent(t, err, "nil")
}

func TestDamagedAvroIsPermanent(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	c := stringCodec(f.client())
	id := f.add("s", sr.TypeAvro, `"string"`)
	requirePermanent(t, decodeError(t, c, framed(id, 0xfe, 0xff, 0xff, 0xff, 0x0f)), "schema 1")
	requirePermanent(t, decodeError(t, c, framed(id, 2, 'a', 'b')), "1 bytes follow")
	requirePermanent(t, decodeError(t, c, framed(f.add("s", sr.TypeAvro, `"nonsense"`))), "parsing the registry's AVRO schema")
}

func TestAvroReferencesMayNestRepeatAndBeDeleted(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	leaf := registry.Reference{Name: "Leaf", Subject: "leaves", Schema: record("Leaf", field("n", "long"))}
	side := func(name string) registry.Reference {
		return registry.Reference{Name: name, Schema: record(name, field("leaf", "Leaf")), References: []registry.Reference{leaf}}
	}
	cfg := registry.CodecConfig{Schema: record("Top", field("l", "L"), field("r", "R")), References: []registry.Reference{side("L"), side("R")}}
	one := map[string]any{"leaf": map[string]any{"n": int64(1)}}
	want := map[string]any{"l": one, "r": one}
	r := encode(t, must(registry.Avro[map[string]any](f.client(), cfg)), want)

	admin := must(sr.NewClient(sr.URLs(f.URL())))
	for _, subject := range []string{"t-value", "L", "R", "leaves"} {
		must(admin.DeleteSubject(t.Context(), subject, sr.SoftDelete))
	}
	f.requests.Store(0)
	require.Equal(t, want, decode(t, must(registry.Avro[map[string]any](f.client(), cfg)), r))
	require.EqualValues(t, 4, f.requests.Load())
}

func TestNewestSkipsVersionsThatDoNotFit(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.add("t-value", sr.TypeAvro, `"string"`)
	id := f.add("t-value", sr.TypeAvro, `{"type": "string", "avro.java.string": "String"}`)
	f.add("t-value", sr.TypeAvro, `"long"`)
	f.add("t-value", sr.TypeJSON, `{}`)
	c := must(registry.Avro[string](f.client(), registry.CodecConfig{Schema: `"string"`, Mode: registry.Newest}))
	require.Equal(t, framed(id, 2, 'a').Value, encode(t, c, "a").Value)
}
