package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

type kind int

const (
	empty kind = iota
	scalar
	verbatim // a scalar from the environment, in which ${NAME} means nothing
	mapping
	list
)

// node is a value of the file, with anchors and merges resolved. A scalar stays
// text, so that a group called 007 or no is not taken for something else.
type node struct {
	kind    kind
	text    string
	entries []entry
}

type entry struct {
	name, place string
	node
}

// plainSpace also undoes the no-break spaces of text pasted from a web page.
var plainSpace = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

var slashComment = regexp.MustCompile(`(?m)(^|\s)/[/*]`)

// tree parses YAML, of which JSON is a part.
func (r *reader) tree(data []byte) (root node) {
	if len(data) > maxFileBytes {
		r.fault(r.file, "the file is larger than the limit of %d bytes", maxFileBytes)
		return root
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		r.fault(r.file, "the file is not text: save it as UTF-8, or as UTF-16 with a byte order mark")
		return root
	}
	source := plainSpace.Replace(string(data))
	file, err := parser.ParseBytes([]byte(source), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		r.syntaxFault(err, source)
		return root
	}
	r.anchors = map[string]node{}
	for _, doc := range file.Docs {
		if _, directive := doc.Body.(*ast.DirectiveNode); directive {
			continue
		}
		if next := r.convert(doc.Body); root.kind == empty {
			root = next
		} else if next.kind != empty {
			r.fault(r.place(doc.Body.GetToken()), "a second document starts here, want one")
		}
	}
	return root
}

// syntaxFault leaves out the parser's excerpt of the file, which may show a password.
func (r *reader) syntaxFault(err error, source string) {
	place, detail := r.file, ""
	if syntax, ok := errors.AsType[yaml.Error](err); ok {
		place = r.place(syntax.GetToken())
		if !mayBeSecret(syntax.GetMessage()) {
			detail = ": " + syntax.GetMessage()
		}
	}
	if slashComment.MatchString(source) {
		detail += "; a comment starts with #, not with // or /*"
	}
	r.fault(place, "not valid YAML or JSON%s", detail)
}

func (r *reader) place(at *token.Token) string {
	if at == nil || at.Position == nil {
		return r.file
	}
	return fmt.Sprintf("%s:%d:%d", r.file, at.Position.Line, at.Position.Column)
}

func (r *reader) convert(n ast.Node) node {
	switch n := n.(type) {
	case nil, *ast.NullNode, *ast.CommentGroupNode:
		return node{}
	case *ast.MappingNode:
		return r.convertMapping(n.Values)
	case *ast.MappingValueNode:
		return r.convertMapping([]*ast.MappingValueNode{n})
	case *ast.SequenceNode:
		items := node{kind: list}
		for _, item := range n.Values {
			items.entries = append(items.entries, entry{node: r.convert(item)})
		}
		return items
	case *ast.AnchorNode:
		value := r.convert(n.Value)
		r.anchors[r.convert(n.Name).text] = value
		return value
	case *ast.AliasNode:
		value, ok := r.anchors[r.convert(n.Value).text]
		if !ok {
			r.fault(r.place(n.GetToken()), "the alias has no anchor before it")
		}
		return value
	case *ast.TagNode:
		if !strings.HasPrefix(n.Start.Value, "!!") {
			r.fault(r.place(n.Start), "custom tags are not read; ${NAME} takes a value from the environment")
			return node{}
		}
		return r.convert(n.Value)
	case *ast.MappingKeyNode:
		return r.convert(n.Value)
	case *ast.LiteralNode:
		return node{kind: scalar, text: n.Value.Value}
	default:
		return node{kind: scalar, text: n.GetToken().Value}
	}
}

func (r *reader) convertMapping(pairs []*ast.MappingValueNode) node {
	result := node{kind: mapping}
	var merged []entry
	for _, pair := range pairs {
		e := entry{name: r.convert(pair.Key).text, place: r.place(pair.Key.GetToken()), node: r.convert(pair.Value)}
		if !pair.Key.IsMergeKey() {
			result.entries = append(result.entries, e)
			continue
		}
		sources := []entry{e}
		if e.kind == list {
			sources = e.entries
		}
		for _, source := range sources {
			if source.kind != mapping {
				r.fault(e.place, "<< wants keys with values to merge")
				continue
			}
			merged = append(merged, source.entries...)
		}
	}
	for _, e := range merged {
		if !slices.ContainsFunc(result.entries, func(own entry) bool { return own.name == e.name }) {
			result.entries = append(result.entries, e)
		}
	}
	return result
}
