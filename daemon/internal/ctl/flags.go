package ctl

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// folder is a flag that holds an absolute path.
type folder struct{ path *string }

func (f folder) String() string { return *f.path }
func (f folder) Type() string   { return "folder" }

func (f folder) Set(text string) (err error) {
	if text == "" {
		return errors.New("it is empty")
	}
	*f.path, err = filepath.Abs(text)
	return err
}

// folderFlag defines a flag as podwayd has it, with its environment variable.
func folderFlag(cmd *cobra.Command, into *string, name, standard, usage string) {
	variable := "PODWAY_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if value := (folder{into}); value.Set(strings.TrimSpace(os.Getenv(variable))) != nil {
		*into = standard
	}
	cmd.Flags().Var(folder{into}, name, usage+"; also "+variable)
	_ = cmd.MarkFlagDirname(name)
}
