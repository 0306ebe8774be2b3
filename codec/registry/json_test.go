package registry_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/sluice/sluice/codec/registry"
)

func TestJSONIsValidatedWhenWritten(t *testing.T) {
	t.Parallel()
	client := newFake(t).client()
	noCity := Invoice{ID: 1}
	_, err := tryEncode(t, must(registry.JSON[Invoice](client, invoiceConfig)), noCity)
	requirePermanent(t, err, "/address/city")

	cfg := invoiceConfig
	cfg.SkipValidation = true
	c := must(registry.JSON[Invoice](client, cfg))
	require.Equal(t, noCity, decode(t, c, encode(t, c, noCity)))
}

func TestNewestJSONIsValidatedByTheRegistrysSchema(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.add("t-value", sr.TypeJSON, `{"maximum": 9007199254740992}`)
	c := must(registry.JSON[int64](f.client(), registry.CodecConfig{Schema: "{}", Mode: registry.Newest}))
	encode(t, c, big-1)
	_, err := tryEncode(t, c, big)
	requirePermanent(t, err, "maximum")
}

func TestJSONIDsStayDistinct(t *testing.T) {
	t.Parallel()
	client := newFake(t).client()
	typed := must(registry.JSON[Invoice](client, invoiceConfig))
	untyped := must(registry.JSON[map[string]any](client, registry.CodecConfig{}))
	for _, id := range []int64{big - 1, big} {
		r := encode(t, typed, Invoice{ID: id, Address: invoice.Address})
		require.Equal(t, id, decode(t, typed, r).ID)
		require.Equal(t, json.Number(fmt.Sprint(id)), decode(t, untyped, r)["id"])
	}
}

func TestJSONTitlesMustMatch(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	client := f.client()
	bill := framed(f.add("s", sr.TypeJSON, `{"title": "Bill"}`), []byte(`{"id": 7}`)...)
	untitled := framed(f.add("s", sr.TypeJSON, `true`), []byte(`{"id": 7}`)...)

	c := must(registry.JSON[Invoice](client, invoiceConfig))
	requirePermanent(t, decodeError(t, c, bill), `"Bill", not JSON type "Invoice"`)
	require.EqualValues(t, 7, decode(t, c, untitled).ID)

	cfg := invoiceConfig
	cfg.Aliases = []string{"Bill"}
	require.EqualValues(t, 7, decode(t, must(registry.JSON[Invoice](client, cfg)), bill).ID)
}

func TestJSONReferencesResolveByName(t *testing.T) {
	t.Parallel()
	client := newFake(t).client()
	for _, tt := range []struct{ id, name string }{
		{"", "limits.json"},
		{"", "../common/my limits.json"},
		{"", "https://schemas.invalid/limits.json"},
		{"", "urn:shop:limits"},
		{`"$id": "https://schemas.invalid/v1/main.json",`, "./limits.json"},
	} {
		c, err := registry.JSON[[]int](client, registry.CodecConfig{
			Schema:     fmt.Sprintf(`{%s "items": {"$ref": "%s#/definitions/small"}}`, tt.id, tt.name),
			References: []registry.Reference{{Name: tt.name, Subject: "limits", Schema: `{"definitions": {"small": {"maximum": 9}}}`}},
		})
		require.NoError(t, err, tt)
		encode(t, c, []int{9})
		_, err = tryEncode(t, c, []int{10})
		requirePermanent(t, err, "maximum")
	}
}

func TestJSONSchemaReadsNoFileOrURL(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	for _, address := range []string{"file://" + filepath.ToSlash(must(filepath.Abs("testdata/address.json"))), f.URL() + "/schemas"} {
		_, err := registry.JSON[Address](f.client(), registry.CodecConfig{Schema: fmt.Sprintf(`{"$ref": %q}`, address)})
		require.ErrorContains(t, err, "not among the schema's references")
	}
	require.Zero(t, f.requests.Load())
}
