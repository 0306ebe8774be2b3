package registry

import (
	"context"
	"fmt"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
)

// maxReferences is how many other schemas one schema may depend on in all.
const maxReferences = 1000

// writer is a schema as the registry holds it.
type writer struct {
	writerType
	sources []source // of a JSON schema, kept to validate against
	size    int      // of its text and its references' text
}

// writerType is a schema or a type within one that a record can hold.
type writerType struct {
	typeName
	// children are a protobuf file's or message's messages, or a top-level Avro union's branches.
	children []*writerType

	avro *avro.Schema
	// rawBytes is set for the Avro schema "bytes", which Confluent writes without a length.
	rawBytes bool
	// resolved maps a reader schema's unique.Handle to its *resolution.
	resolved sync.Map
}

// typeName is an Avro type's or protobuf message's full name, or a JSON schema's title.
type typeName struct {
	format sr.SchemaType
	name   string
}

func (n typeName) String() string { return fmt.Sprintf("%s type %q", n.format, n.name) }

// source is a schema's text, and the name by which others refer to it. In a
// list, each depends only on those before it, and the last is the main schema.
type source struct{ name, text string }

// writer returns the schema with the given id, from the cache if it can.
func (c *Client) writer(ctx context.Context, id schemaID) (*writer, error) {
	return c.writers.get(ctx, id, func() (*writer, error) { return c.fetchWriter(ctx, id) })
}

func (c *Client) fetchWriter(ctx context.Context, id schemaID) (*writer, error) {
	s, err := askSchema(ctx, c, func(api *sr.Client) (s sr.SubjectSchema, err error) {
		if id[0] == magicGUID {
			return api.SchemaByGUID(ctx, id.String())
		}
		s.Schema, err = api.SchemaByID(ctx, id.number())
		return s, err
	})
	if err != nil {
		return nil, err
	}
	return c.parseWriter(ctx, s.Schema)
}

// parseWriter fetches the references that s needs, and parses it.
func (c *Client) parseWriter(ctx context.Context, s sr.Schema) (w *writer, err error) {
	var sources []source
	// Protobuf imports do not matter to a reader, which has its own.
	if s.Type != sr.TypeProtobuf {
		if sources, err = c.appendReferences(ctx, nil, s.References, map[string]bool{}); err != nil {
			return nil, err
		}
	}
	sources = append(sources, source{text: s.Schema})
	switch s.Type {
	case sr.TypeProtobuf:
		w, err = parseProtoWriter(s.Schema)
	case sr.TypeJSON:
		w = &writer{writerType: writerType{typeName: jsonName(s.Schema)}, sources: sources}
	default:
		w, err = parseAvroWriter(sources)
	}
	if err != nil {
		return nil, fmt.Errorf("parsing the registry's %s schema: %w", s.Type, err)
	}
	for _, s := range sources {
		w.size += len(s.text)
	}
	return w, nil
}

func (c *Client) appendReferences(ctx context.Context, sources []source, refs []sr.SchemaReference, seen map[string]bool) ([]source, error) {
	for _, ref := range refs {
		if seen[ref.Name] {
			continue
		}
		if seen[ref.Name] = true; len(seen) > maxReferences {
			return nil, fmt.Errorf("the schema has more than %d references", maxReferences)
		}
		// Records outlive the deletion of the versions that describe them.
		s, err := c.version(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
		if err != nil {
			return nil, fmt.Errorf("reference %q: %w", ref.Name, err)
		}
		if sources, err = c.appendReferences(ctx, sources, s.References, seen); err != nil {
			return nil, err
		}
		sources = append(sources, source{ref.Name, s.Schema.Schema})
	}
	return sources, nil
}

func (c *Client) version(ctx context.Context, subject string, version int) (sr.SubjectSchema, error) {
	return askSchema(ctx, c, func(api *sr.Client) (sr.SubjectSchema, error) { return api.SchemaByVersion(ctx, subject, version) })
}
