package registry_test

import (
	"context"
	"testing"

	"github.com/twmb/avro"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/codec/registry"
	"github.com/sluice/sluice/codec/registry/internal/shoppb"
)

// BenchmarkCached measures each format with its schema cached, beside the same
// format without a registry. Run it with -cpu 1,2,8 to see that nothing contends.
func BenchmarkCached(b *testing.B) {
	client := newFake(b).client()
	inHeader, unchecked := customerConfig, invoiceConfig
	inHeader.GUIDHeader, unchecked.SkipValidation = true, true

	benchmark(b, "avro", must(registry.Avro[Customer](client, customerConfig)), customer)
	benchmark(b, "avro-guid", must(registry.Avro[Customer](client, inHeader)), customer)
	benchmark(b, "avro-oneof", must(registry.OneOf[any](registry.OneOfConfig{Members: mixedMembers(client)})), any(customer))
	benchmark(b, "avro-bare", bareAvro{avro.MustSchemaFor[Customer]()}, customer)
	benchmark(b, "proto", must(registry.Proto[*shoppb.Order](client, registry.CodecConfig{})), order)
	benchmark(b, "proto-bare", codec.Proto[*shoppb.Order](), order)
	benchmark(b, "json", must(registry.JSON[Invoice](client, invoiceConfig)), invoice)
	benchmark(b, "json-unchecked", must(registry.JSON[Invoice](client, unchecked)), invoice)
	benchmark(b, "json-bare", codec.JSON[Invoice](), invoice)
}

func benchmark[T any](b *testing.B, name string, c codec.Codec[T], v T) {
	encoded, ctx := encode(b, c, v), b.Context()
	decode(b, c, encoded)
	run := func(verb string, step func(r *sluice.Record, out *T) error) {
		b.Run(name+"/"+verb, func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				r, out := new(sluice.Record), new(T)
				for pb.Next() {
					*r, *out = sluice.Record{Position: encoded.Position}, *new(T)
					if err := step(r, out); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
	run("encode", func(r *sluice.Record, _ *T) error { return c.Encode(ctx, r, v) })
	run("decode", func(_ *sluice.Record, out *T) error { return c.Decode(ctx, encoded, out) })
}

type bareAvro struct{ schema *avro.Schema }

func (a bareAvro) Encode(_ context.Context, r *sluice.Record, v Customer) (err error) {
	r.Value, err = a.schema.AppendEncode(make([]byte, 0, 64), &v)
	return err
}

func (a bareAvro) Decode(_ context.Context, r *sluice.Record, v *Customer) error {
	_, err := a.schema.Decode(r.Value, v)
	return err
}
