package openapi_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// declarations is what reflection cannot list, read from the source.
type declarations struct {
	// constants holds string values by their type's name, and the untyped
	// frame names under "Frame".
	constants map[string][]string
	// wireStructs names the structs that have JSON tags, as in admin.Cluster.
	wireStructs []string
}

func readDeclarations(t *testing.T) declarations {
	t.Helper()
	found := declarations{constants: map[string][]string{}}
	for _, pattern := range []string{"../*.go", "../admin/*.go"} {
		names, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			for node := range ast.Preorder(file) {
				switch spec := node.(type) {
				case *ast.ValueSpec:
					found.addConstant(spec)
				case *ast.TypeSpec:
					found.addStruct(file.Name.Name, spec)
				}
			}
		}
	}
	return found
}

func (d *declarations) addConstant(spec *ast.ValueSpec) {
	if len(spec.Values) != 1 {
		return
	}
	literal, ok := spec.Values[0].(*ast.BasicLit)
	if !ok {
		return
	}
	value := strings.Trim(literal.Value, `"`)
	if typeName, ok := spec.Type.(*ast.Ident); ok {
		d.constants[typeName.Name] = append(d.constants[typeName.Name], value)
	} else if strings.HasPrefix(spec.Names[0].Name, "Frame") {
		d.constants["Frame"] = append(d.constants["Frame"], value)
	}
}

func (d *declarations) addStruct(packageName string, spec *ast.TypeSpec) {
	structType, ok := spec.Type.(*ast.StructType)
	if ok && spec.Name.IsExported() && slices.ContainsFunc(structType.Fields.List, func(f *ast.Field) bool { return f.Tag != nil }) {
		d.wireStructs = append(d.wireStructs, packageName+"."+spec.Name.Name)
	}
}
