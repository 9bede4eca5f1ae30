package history

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// file is one of the folder's. The writer appends to numbered recent files. A summary has the sums
// of the recent files from first to last, hour by hour, and takes their place.
type file struct {
	first, last uint64
	isSummary   bool
	size        int64
	modified    time.Time
}

const (
	recentName  = "recent-%010d.jsonl"
	summaryName = "summary-%010d-%010d.jsonl"
)

func (f file) path(dir string) string {
	if f.isSummary {
		return filepath.Join(dir, fmt.Sprintf(summaryName, f.first, f.last))
	}
	return filepath.Join(dir, fmt.Sprintf(recentName, f.first))
}

func parseName(name string) (f file, isOurs bool) {
	if _, err := fmt.Sscanf(name, summaryName, &f.first, &f.last); err == nil {
		f.isSummary = true
	} else if _, err := fmt.Sscanf(name, recentName, &f.first); err == nil {
		f.last = f.first
	}
	return f, f.first > 0 && f.path("") == name
}

// list returns the files, the oldest first. replaced are those that a summary has taken the place of, and that
// are not deleted yet. It fails with fs.ErrNotExist if a file goes meanwhile.
func list(dir string) (files, replaced []file, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	var all []file
	for _, entry := range entries {
		if f, isOurs := parseName(entry.Name()); isOurs {
			info, err := entry.Info()
			if err != nil {
				return nil, nil, err
			}
			f.size, f.modified = info.Size(), info.ModTime()
			all = append(all, f)
		}
	}
	slices.SortFunc(all, func(a, b file) int {
		// Of two with the same numbers, the summary's name is the later one, and it comes first.
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.last, a.last), cmp.Compare(b.path(""), a.path("")))
	})
	for _, f := range all {
		if len(files) > 0 && f.last <= files[len(files)-1].last {
			replaced = append(replaced, f)
		} else {
			files = append(files, f)
		}
	}
	return files, replaced, nil
}

// Files returns the paths of all that the history has in a folder.
func Files(dir string) (paths []string, err error) {
	files, replaced, err := list(dir)
	for _, f := range append(files, replaced...) {
		paths = append(paths, f.path(dir))
	}
	return append(paths, filepath.Join(dir, scratchName)), err
}

// scratchName is that of a summary while it is written.
const scratchName = "unfinished"
