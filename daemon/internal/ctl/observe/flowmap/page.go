package flowmap

import (
	"crypto/rand"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
)

//go:embed page/*.js
var scripts embed.FS

//go:embed page/style.css
var style string

//go:embed page/index.html
var index string

// writePage writes the page as one file that loads nothing. Only the JSON in it comes from the cluster, and
// encoding/json escapes "<", so no name can end its element.
func writePage(out io.Writer, snapshot *Snapshot) error {
	data, err := json.Marshal(snapshot)
	if err != nil {
		return err
	}
	modules, err := importMap()
	if err != nil {
		return err
	}
	nonce := rand.Text()
	policy := fmt.Sprintf("default-src 'none'; script-src 'nonce-%[1]s'; style-src 'nonce-%[1]s'; img-src data:; "+
		"base-uri 'none'; form-action 'none'", nonce)
	if snapshot.Live {
		policy += "; connect-src 'self'"
	}
	// With text/template the linker would keep every method, which makes podwayctl a fifth larger.
	_, err = strings.NewReplacer("{{policy}}", policy, "{{nonce}}", nonce, "{{style}}", style,
		"{{snapshot}}", string(data), "{{modules}}", string(modules)).WriteString(out, index)
	return err
}

// importMap holds the script's modules themselves, as data URLs. So they import each other with no bundler.
func importMap() ([]byte, error) {
	imports := map[string]string{}
	err := fs.WalkDir(scripts, "page", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		source, err := scripts.ReadFile(name)
		imports["map/"+path.Base(name)] = "data:text/javascript;base64," + base64.StdEncoding.EncodeToString(source)
		return err
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]map[string]string{"imports": imports})
}
