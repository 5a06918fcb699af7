package main

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCheckFailsExactlyOnWhatBreaksOrEscapesIt(t *testing.T) {
	root, record := t.TempDir(), filepath.Join(t.TempDir(), "record.zip")
	put := func(name, text string) {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
	}
	const released = `package bus
		import "` + modulePath + `/internal/hidden"
		type Options struct{ Size int; private hidden.Store }
		type Codec[T any] interface{ Encode(T) []byte }
		func Open(url string) {}
	`
	put("go.mod", "module "+modulePath+"\ngo 1.26\n")
	put("internal/hidden/hidden.go", "package hidden\ntype Store struct{}")
	put("bus/bus.go", released)
	must(t, run(root, record, true))

	archive, err := zip.OpenReader(record)
	must(t, err)
	defer archive.Close()
	entry, err := archive.Open(modulePath + "/bus" + packageSuffix)
	must(t, err)
	data, err := io.ReadAll(entry)
	must(t, err)
	if bytes.Contains(data, []byte("bus.go")) {
		t.Error("the record holds a file's path")
	}

	for name, change := range map[string]struct{ from, to, want string }{
		"nothing":           {},
		"a new field":       {"Size int", "Size, Count int", ""},
		"a removed field":   {"Size int;", "", "break"},
		"a new parameter":   {"url string", "url string, n int", "break"},
		"a grown interface": {"[]byte }", "[]byte; Close() }", "break"},
		"an alias":          {"func Open", "type Store = hidden.Store\nfunc Open", "exposes"},
		"an embedded type":  {"private hidden.Store", "*hidden.Store", "exposes"},
		"a promoted field":  {"func Open", "type settings struct{ Options }\ntype Bus struct{ *settings }\nfunc Open", "exposes field Options"},
		"a result":          {"func Open", "func All() []*hidden.Store { return nil }\nfunc Open", "exposes"},
	} {
		put("bus/bus.go", strings.Replace(released, change.from, change.to, 1))
		if err := run(root, record, false); (err == nil) != (change.want == "") || err != nil && !strings.Contains(err.Error(), change.want) {
			t.Errorf("%s: got %v, want %q", name, err, change.want)
		}
	}
}

func TestCheckCoversEveryModuleOfTheWorkspace(t *testing.T) {
	root, record := t.TempDir(), filepath.Join(t.TempDir(), "record.zip")
	must(t, os.CopyFS(root, fstest.MapFS{
		"go.work":          {Data: []byte("go 1.26\nuse .\nuse ./driver\n")},
		"go.mod":           {Data: []byte("module " + modulePath + "\ngo 1.26\n")},
		"bus/bus.go":       {Data: []byte("package bus")},
		"driver/go.mod":    {Data: []byte("module " + modulePath + "/driver\ngo 1.26\n")},
		"driver/driver.go": {Data: []byte("package driver\nfunc Open() {}")},
	}))
	must(t, run(root, record, true))
	must(t, os.WriteFile(filepath.Join(root, "driver/driver.go"), []byte("package driver"), 0o644))
	if err := run(root, record, false); err == nil || !strings.Contains(err.Error(), "break") {
		t.Errorf("got %v for a function removed from a second module", err)
	}
}
