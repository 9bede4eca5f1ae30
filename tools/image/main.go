// Command image builds from-scratch container images as OCI archives, and
// pushes them, with no container engine. It has a module of its own so that
// the registry libraries stay out of Podway's go.mod.
//
//	image build -name NAME -o ARCHIVE [-entrypoint PATH] [-cmd ARG] [-label KEY=VALUE] ARCH=FOLDER...
//	image push ARCHIVE NAME
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) > 0 && args[0] == "build":
		return runBuild(args[1:])
	case len(args) == 3 && args[0] == "push":
		pushed, err := push(args[1], args[2])
		if err == nil {
			fmt.Println(pushed)
		}
		return err
	}
	return errors.New("usage: image build -name NAME -o ARCHIVE ARCH=FOLDER..., or image push ARCHIVE NAME")
}

func runBuild(args []string) error {
	s := spec{labels: map[string]string{}}
	flags := flag.NewFlagSet("image build", flag.ContinueOnError)
	archive := flags.String("o", "", "the archive to write")
	flags.Func("name", "a name that the image gets when it is loaded (repeatable)", appendTo(&s.names))
	flags.Func("entrypoint", "a word of the entry point (repeatable)", appendTo(&s.entrypoint))
	flags.Func("cmd", "a default argument (repeatable)", appendTo(&s.cmd))
	flags.Func("label", "KEY=VALUE (repeatable)", func(label string) error {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			return errors.New("want KEY=VALUE")
		}
		s.labels[key] = value
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	for _, arg := range flags.Args() {
		arch, dir, ok := strings.Cut(arg, "=")
		if !ok {
			return fmt.Errorf("argument %q is not ARCH=FOLDER", arg)
		}
		s.roots = append(s.roots, root{arch, dir})
	}
	if *archive == "" || len(s.names) == 0 || len(s.roots) == 0 {
		return errors.New("build needs -name, -o and at least one ARCH=FOLDER")
	}
	return build(s, *archive)
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}
