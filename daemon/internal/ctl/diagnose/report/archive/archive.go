// Package archive is the file format of "podwayctl report": a gzipped tar file of one folder.
package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"time"
)

// Files is the content of an archive, by name.
type Files map[string][]byte

// Add keeps whatever could be read of a file, and notes an error in errors.txt.
func (f Files) Add(name string, content []byte, err error) {
	if len(content) > 0 {
		f[name] = content
	}
	if err != nil {
		f["errors.txt"] = fmt.Appendf(f["errors.txt"], "%s: %v\n", name, err)
	}
}

// Pack returns the archive.
func (f Files) Pack() ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	writer := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		header := &tar.Header{
			Name: path.Join("podway-report", name), Mode: 0o644, Size: int64(len(f[name])), ModTime: time.Now(),
		}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(writer.Close(), compressor.Close())
	return packed.Bytes(), err
}

// Unpack reads what Pack wrote.
func Unpack(packed []byte) (Files, error) {
	decompressor, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	files, reader := Files{}, tar.NewReader(decompressor)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(reader)
		if err != nil {
			return nil, err
		}
		files[path.Base(header.Name)] = content
	}
}
