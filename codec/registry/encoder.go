package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/sluice/sluice"
)

// errNoFit says that a schema in the registry cannot describe the codec's values.
var errNoFit = errors.New("the registry's schema does not describe this type")

// format is what differs between Avro, protobuf and JSON.
type format[T any] struct {
	// names are the type's name, and then its aliases.
	names []typeName
	// schema is what to register. Its text is empty if the codec only reads.
	schema Reference
	// bind prepares to write values under w, or fails with errNoFit.
	bind   func(w *writer) (binding[T], error)
	decode func(from *writerType, data []byte, v *T) error
}

// binding writes values under one of the registry's schemas.
type binding[T any] struct {
	path []int // to the protobuf message
	// marshal returns new bytes: prefix and then v. Nil is a tombstone.
	marshal func(prefix []byte, v T) ([]byte, error)
}

// destination is what decides the subject.
type destination struct {
	topic string
	part  part
}

// target is all that is needed to write to a destination.
type target[T any] struct {
	binding[T]
	prefix, header []byte // one of them holds the id and the path
}

// encoder finds each destination's schema once, and frames values with it.
type encoder[T any] struct {
	format[T]
	client  *Client
	cfg     CodecConfig
	targets *cache[destination, *target[T]]
}

func newCodec[T any](client *Client, cfg CodecConfig, f format[T]) (*Codec[T], error) {
	if client == nil {
		return nil, errors.New("registry: the Client is nil")
	}
	if cfg.Subject == nil {
		cfg.Subject = TopicName
	}
	e := &encoder[T]{f, client, cfg, newCache[destination](client.writers.limit, func(*target[T]) int { return 0 })}
	return &Codec[T]{client: client, names: f.names, encode: e.encode, decode: f.decode}, nil
}

// withAliases lists a name and its aliases.
func withAliases(name typeName, aliases []string) []typeName {
	names := []typeName{name}
	for _, alias := range aliases {
		names = append(names, typeName{name.format, alias})
	}
	return names
}

func (e *encoder[T]) encode(ctx context.Context, to destination, v T) (data, header []byte, err error) {
	t, err := e.targets.get(ctx, to, func() (*target[T], error) { return e.findTarget(ctx, to) })
	if err != nil {
		return nil, nil, err
	}
	if data, err = t.marshal(t.prefix, v); data == nil || err != nil {
		return nil, nil, sluice.Permanent(err)
	}
	return data, t.header, nil
}

func (e *encoder[T]) findTarget(ctx context.Context, to destination) (t *target[T], err error) {
	if e.schema.Schema == "" {
		return nil, errors.New("this codec only reads, because CodecConfig.Schema is empty")
	}
	subject := e.cfg.Subject(to.topic, e.names[0].name, to.part == keyPart)
	if subject == "" {
		return nil, fmt.Errorf("CodecConfig.Subject gives no subject for topic %q and %s", to.topic, e.names[0])
	}
	if e.cfg.Mode == Newest {
		t, err = e.newest(ctx, subject)
	} else {
		var s sr.SubjectSchema
		if s, err = e.find(ctx, subject, e.schema, map[[2]string]int{}); err == nil {
			t, err = e.target(ctx, s)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("subject %q: %w", subject, err)
	}
	return t, nil
}

// find looks a schema up after its references, and registers what is missing if
// the mode allows. Looking first lets read-only credentials use what is there.
// versions remembers the references found so far, by subject and name.
func (e *encoder[T]) find(ctx context.Context, subject string, schema Reference, versions map[[2]string]int) (sr.SubjectSchema, error) {
	s := sr.Schema{Schema: schema.Schema, Type: e.names[0].format}
	for _, ref := range schema.References {
		key := [2]string{ref.subject(), ref.Name}
		if versions[key] == 0 {
			found, err := e.find(ctx, ref.subject(), ref, versions)
			if err != nil {
				return found, fmt.Errorf("reference %q: %w", ref.Name, err)
			}
			versions[key] = found.Version
		}
		s.References = append(s.References, sr.SchemaReference{Name: ref.Name, Subject: ref.subject(), Version: versions[key]})
	}
	lookUp := func(api *sr.Client) (sr.SubjectSchema, error) { return api.LookupSchema(ctx, subject, s) }
	found, err := askSchema(ctx, e.client, lookUp)
	if e.cfg.Mode != Register || !errors.Is(err, ErrNotFound) {
		return found, err
	}
	register := func(api *sr.Client) (int, error) { return api.RegisterSchema(ctx, subject, s, -1, -1) }
	if _, err := ask(ctx, e.client, register); err != nil {
		return found, err
	}
	// Only a lookup gives the version and the GUID on every registry.
	if found, err = askSchema(ctx, e.client, lookUp); errors.Is(err, ErrNotFound) {
		err = sluice.Unavailable(fmt.Errorf("just registered, but still %w", err))
	}
	return found, err
}

func (e *encoder[T]) newest(ctx context.Context, subject string) (*target[T], error) {
	versions, err := ask(ctx, e.client, func(api *sr.Client) ([]int, error) { return api.SubjectVersions(ctx, subject) })
	if err != nil {
		return nil, err
	}
	slices.Sort(versions)
	for _, version := range slices.Backward(versions) {
		s, err := e.client.version(ctx, subject, version)
		if err != nil {
			return nil, err
		}
		if t, err := e.target(ctx, s); !errors.Is(err, errNoFit) {
			return t, err
		}
	}
	return nil, fmt.Errorf("a version that fits %s is %w", e.names[0], ErrNotFound)
}

// target binds to the registry's copy of the schema, since that is what readers
// will see: a registry may rewrite a protobuf file, and so change its indexes.
func (e *encoder[T]) target(ctx context.Context, s sr.SubjectSchema) (*target[T], error) {
	switch {
	case s.Type != e.names[0].format:
		return nil, errNoFit
	case s.SchemaRuleSet != nil && slices.ContainsFunc(s.SchemaRuleSet.DomainRules, encrypts):
		return nil, errors.New("the schema has an encryption rule, which this codec cannot apply")
	case e.cfg.GUIDHeader && s.GUID == "":
		return nil, errors.New("CodecConfig.GUIDHeader is set, but the registry gives no GUIDs")
	}
	w, err := e.client.parseWriter(ctx, s.Schema)
	if err != nil {
		return nil, err
	}
	t := new(target[T])
	if t.binding, err = e.bind(w); err != nil {
		return nil, err
	}
	if e.cfg.GUIDHeader {
		t.header, err = wire.AppendEncodeGUID(nil, s.GUID, t.path)
	} else {
		t.prefix, err = wire.AppendEncode(nil, s.ID, t.path)
	}
	t.header = slices.Clip(t.header) // every record shares it
	return t, err
}

func encrypts(rule sr.SchemaRule) bool {
	return !rule.Disabled && strings.HasPrefix(rule.Type, "ENCRYPT")
}
