package main

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
)

// pack and unpack copy a volume through kubectl exec, since the images have no tar.
func pack(directory string) error {
	archive := zip.NewWriter(os.Stdout)
	if err := archive.AddFS(os.DirFS(directory)); err != nil {
		return err
	}
	return archive.Close()
}

func unpack(directory string) error {
	packed, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		return err
	}
	return os.CopyFS(directory, archive)
}
