package registry

import (
	"encoding/base64"
	"strings"

	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// parseProtoWriter finds the tree of messages in a file, which a registry gives
// as .proto text or as a descriptor in base64.
func parseProtoWriter(text string) (*writer, error) {
	w := &writer{writerType: writerType{typeName: typeName{format: sr.TypeProtobuf}}}
	if data, err := base64.StdEncoding.DecodeString(text); err == nil {
		var file descriptorpb.FileDescriptorProto
		if err := proto.Unmarshal(data, &file); err != nil {
			return nil, err
		}
		w.children = describedMessages(file.GetPackage(), file.MessageType)
		return w, nil
	}
	file, err := parser.Parse("schema.proto", strings.NewReader(text), reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	var pkg string
	for _, decl := range file.Decls {
		if node, ok := decl.(*ast.PackageNode); ok {
			pkg = string(node.Name.AsIdentifier())
		}
	}
	w.children = declaredMessages(pkg, file.Decls)
	return w, nil
}

func describedMessages(scope string, messages []*descriptorpb.DescriptorProto) (types []*writerType) {
	for _, message := range messages {
		t := newMessage(scope, message.GetName())
		t.children = describedMessages(t.name, message.NestedType)
		types = append(types, t)
	}
	return types
}

// declaredMessages counts only the messages that the text spells out, as
// Confluent's Java client does: a map field's implied entry has no index.
func declaredMessages[Node ast.Node](scope string, decls []Node) (types []*writerType) {
	for _, decl := range decls {
		if message, ok := ast.Node(decl).(*ast.MessageNode); ok {
			t := newMessage(scope, message.Name.Val)
			t.children = declaredMessages(t.name, message.Decls)
			types = append(types, t)
		}
	}
	return types
}

func newMessage(scope, name string) *writerType {
	return &writerType{typeName: typeName{sr.TypeProtobuf, strings.TrimPrefix(scope+"."+name, ".")}}
}
