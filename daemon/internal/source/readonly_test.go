package source

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A REST client starts each request with a method that is named after the verb. Post, Put and Delete take no argument.
func TestNoSourceWritesToTheAPIServer(t *testing.T) {
	files, checked := token.NewFileSet(), 0
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		checked++
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && startsAWrite(call) {
				t.Errorf("%s writes to the API server; that belongs in package publish", files.Position(call.Pos()))
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d files: %v", checked, err)
	}
}

func startsAWrite(call *ast.CallExpr) bool {
	method, ok := call.Fun.(*ast.SelectorExpr)
	if !ok {
		return false
	}
	if len(call.Args) == 0 {
		return slices.Contains([]string{"Post", "Put", "Delete"}, method.Sel.Name)
	}
	return method.Sel.Name == "Patch" || method.Sel.Name == "Verb"
}
