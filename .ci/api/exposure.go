package main

import (
	"errors"
	"fmt"
	"go/types"
)

// checkExposure refuses exports that hand out a type of an internal package.
// apidiff knows such a type by its name alone, and would miss a change to its
// fields and methods. It also refuses fields that are exported by accident,
// through an embedded type that the documentation does not show.
func checkExposure(public []*types.Package) error {
	var faults []error
	for _, p := range public {
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				w := walk{home: p, seen: map[types.Type]bool{}, found: func(internal types.Type) {
					faults = append(faults, fmt.Errorf("%s.%s exposes %s", p.Path(), name, internal))
				}}
				w.visit(object.Type())
				for _, field := range promoted(object.Type(), false) {
					faults = append(faults, fmt.Errorf("%s.%s exposes field %s of an unexported type that it embeds", p.Path(), name, field))
				}
			}
		}
	}
	return errors.Join(faults...)
}

// promoted names the exported fields that t gets from unexported embedded types.
func promoted(t types.Type, hidden bool) (names []string) {
	if pointer, ok := t.(*types.Pointer); ok {
		t = pointer.Elem()
	}
	fields, ok := t.Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	for field := range fields.Fields() {
		if field.Exported() && hidden {
			names = append(names, field.Name())
		} else if !field.Exported() && field.Embedded() {
			names = append(names, promoted(field.Type(), true)...)
		}
	}
	return names
}

// walk visits every type that a user can reach from one export.
type walk struct {
	home  *types.Package
	seen  map[types.Type]bool
	found func(internal types.Type)
}

func (w walk) visit(t types.Type) {
	t = types.Unalias(t)
	if w.seen[t] {
		return
	}
	w.seen[t] = true
	switch t := t.(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			w.visit(argument)
		}
		switch p := t.Obj().Pkg(); {
		case p != nil && isInternal(p.Path()):
			w.found(t)
		case p == w.home && t != t.Origin():
			w.visit(t.Origin())
		case p == w.home:
			w.visit(t.Underlying())
			for method := range t.Methods() {
				w.member(method)
			}
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				w.visit(field.Type())
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			w.member(method)
		}
	case *types.Signature:
		w.visit(t.Params())
		w.visit(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			w.visit(v.Type())
		}
	case *types.Map:
		w.visit(t.Key())
		w.visit(t.Elem())
	case interface{ Elem() types.Type }:
		w.visit(t.Elem())
	}
}

func (w walk) member(method *types.Func) {
	if method.Exported() {
		w.visit(method.Type())
	}
}
