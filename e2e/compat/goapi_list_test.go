package compat

import (
	"fmt"
	"go/types"
	"path"
	"slices"
	"strings"
)

const modulePrefix = "github.com/appbahn/tunnel/"

// apiLister renders a package's exported names without what a caller cannot
// depend on, such as the names of parameters.
type apiLister struct {
	pkg   *types.Package
	lines []string
}

func listGoAPI(pkg *types.Package) []string {
	lister := apiLister{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			lister.addObject(object)
		}
	}
	return lister.lines
}

func (l *apiLister) add(format string, args ...any) {
	l.lines = append(l.lines, strings.TrimPrefix(l.pkg.Path(), modulePrefix)+": "+strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (l *apiLister) addObject(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		value := object.Val().ExactString()
		if l.pkg.Path() == modulePrefix+"protocol" && slices.Contains([]string{"Version", "MinVersion", "Release"}, object.Name()) {
			value = "(moves with the source)"
		}
		l.add("const %s %s = %s", object.Name(), l.render(object.Type()), value)
	case *types.Var:
		l.add("var %s %s", object.Name(), l.render(object.Type()))
	case *types.Func:
		l.add("func %s%s", object.Name(), l.signature(object.Signature()))
	case *types.TypeName:
		l.addType(object)
	}
}

func (l *apiLister) addType(object *types.TypeName) {
	name, declared := object.Name(), types.Unalias(object.Type())
	heading := name
	if named, ok := declared.(*types.Named); ok {
		heading += l.typeParameters(named.TypeParams())
	}
	if fields, ok := declared.Underlying().(*types.Struct); ok {
		l.add("type %s struct", heading)
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				l.add("field %s.%s %s %s", name, field.Name(), l.render(field.Type()), fields.Tag(i))
			}
		}
	} else {
		// An interface is one line, since a new method breaks those who implement it.
		l.add("type %s %s", heading, l.render(declared.Underlying()))
	}
	onValue := types.NewMethodSet(declared)
	for method := range types.NewMethodSet(types.NewPointer(declared)).Methods() {
		// What another module's embedded type brings is that module's promise.
		if owner := method.Obj().Pkg(); !method.Obj().Exported() || owner != l.pkg && (owner == nil || !strings.HasPrefix(owner.Path(), modulePrefix)) {
			continue
		}
		receiver := "*" + name
		if onValue.Lookup(l.pkg, method.Obj().Name()) != nil {
			receiver = name
		}
		l.add("method (%s).%s%s", receiver, method.Obj().Name(), l.render(method.Type())[len("func"):])
	}
}

func (l *apiLister) render(t types.Type) string {
	switch t := t.(type) {
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Interface:
		if t.IsMethodSet() {
			var methods []string
			for method := range t.Methods() {
				methods = append(methods, method.Name()+l.signature(method.Signature()))
			}
			return "interface{" + strings.Join(methods, "; ") + "}"
		}
	}
	return types.TypeString(t, func(other *types.Package) string {
		if other == l.pkg {
			return ""
		}
		if strings.HasPrefix(other.Path(), modulePrefix) {
			return path.Base(other.Path())
		}
		return other.Path()
	})
}

func (l *apiLister) signature(s *types.Signature) string {
	parameters, results := l.tuple(s.Params()), l.tuple(s.Results())
	if last := len(parameters) - 1; s.Variadic() {
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	text := l.typeParameters(s.TypeParams()) + "(" + strings.Join(parameters, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.TrimSpace(text + " " + strings.Join(results, ""))
}

func (l *apiLister) tuple(tuple *types.Tuple) (rendered []string) {
	for variable := range tuple.Variables() {
		rendered = append(rendered, l.render(variable.Type()))
	}
	return rendered
}

func (l *apiLister) typeParameters(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var rendered []string
	for parameter := range list.TypeParams() {
		rendered = append(rendered, parameter.Obj().Name()+" "+l.render(parameter.Constraint()))
	}
	return "[" + strings.Join(rendered, ", ") + "]"
}
