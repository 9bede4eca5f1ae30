package attachment

import (
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// hasRules takes a table that cannot be read for an empty one.
func hasRules(table, chain string) bool {
	has, _ := nft.HasRules(table, chain)
	return has
}

// NodeTableHasRules reports whether the daemon's table has its rules.
func NodeTableHasRules() bool { return hasRules(owned.NodeTable, "") }

type element struct{ Key, Val []byte }

func readSet(name string) ([]element, error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	stored, err := reader.Elements(nft.Inet(owned.PodsTable), name)
	var elements []element
	for _, e := range stored {
		elements = append(elements, element{[]byte(e.Key), []byte(e.Value)})
	}
	return elements, err
}
