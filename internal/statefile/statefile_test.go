package statefile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

type state struct {
	Count int `json:"count"`
}

func fileWith(t *testing.T, content string) File[state] {
	t.Helper()
	f := File[state]{Path: filepath.Join(t.TempDir(), "state.json"), Version: 1, Mode: 0o600}
	if err := os.WriteFile(f.Path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestNewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	const newer = `{"version": 2, "count": "no number any more"}`
	f := fileWith(t, newer)
	if _, err := f.Read(new(state)); !errors.Is(err, ErrNewer) {
		t.Errorf("reading gave %v", err)
	}
	if _, err := f.Write(state{1}); !errors.Is(err, ErrNewer) {
		t.Errorf("writing gave %v", err)
	}
	if data, _ := os.ReadFile(f.Path); string(data) != newer {
		t.Errorf("the file now holds %s", data)
	}
}

func TestDamagedFileIsNamedAndCanBeReplaced(t *testing.T) {
	f, got := fileWith(t, `{"version": 1, "count": 3`), state{7}
	if exists, err := f.Read(&got); !exists || !errors.Is(err, ErrDamaged) || got.Count != 7 {
		t.Errorf("reading gave %+v, %t and %v", got, exists, err)
	}
	for _, wantChanged := range []bool{true, false} {
		if changed, err := f.Write(state{4}); changed != wantChanged || err != nil {
			t.Errorf("writing gave %t and %v, want %t", changed, err, wantChanged)
		}
	}
	if data, _ := os.ReadFile(f.Path); string(data) != "{\n  \"count\": 4,\n  \"version\": 1\n}\n" {
		t.Errorf("the file holds %s", data)
	}
}
