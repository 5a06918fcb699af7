package main

import (
	"archive/zip"
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/tools/go/gcexportdata"
)

// The record is a zip of each package's export data, as apidiff -m reads it.
const (
	moduleEntry   = "module"
	packageSuffix = ".x"
)

func readRecord(path string) ([]*types.Package, error) {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	var recorded []*types.Package
	for _, entry := range archive.File {
		name, isPackage := strings.CutSuffix(entry.Name, packageSuffix)
		if !isPackage {
			continue
		}
		data, err := fs.ReadFile(archive, entry.Name)
		if err != nil {
			return nil, err
		}
		p, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), map[string]*types.Package{}, name)
		if err != nil {
			return nil, fmt.Errorf("read %s in %s: %w", name, path, err)
		}
		recorded = append(recorded, p)
	}
	return recorded, nil
}

func writeRecord(path string, public []*types.Package) error {
	var record bytes.Buffer
	archive := zip.NewWriter(&record)
	entry, err := archive.Create(moduleEntry)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprint(entry, modulePath); err != nil {
		return err
	}
	slices.SortFunc(public, func(a, b *types.Package) int { return strings.Compare(a.Path(), b.Path()) })
	for _, p := range public {
		entry, err := archive.Create(p.Path() + packageSuffix)
		if err != nil {
			return err
		}
		// With no file set, no file's path is written.
		if err := gcexportdata.Write(entry, nil, p); err != nil {
			return fmt.Errorf("record %s: %w", p.Path(), err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return os.WriteFile(path, record.Bytes(), 0o600)
}
