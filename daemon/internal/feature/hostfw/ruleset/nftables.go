package ruleset

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// Reading is one look at the firewall. It reads a chain or an element only
// when that is reached, since all of it may be megabytes.
type Reading struct {
	reader *nft.Reader
	tables map[nft.TableID]*nftTable
	err    error
}

// NewReading returns a reading that has read nothing yet.
func NewReading(reader *nft.Reader) *Reading {
	return &Reading{reader: reader, tables: map[nft.TableID]*nftTable{}}
}

// Err returns what went wrong while chains were read.
func (r *Reading) Err() error { return r.err }

// FilterChain returns nil unless the kernel's chain is a base chain that filters.
func FilterChain(info *nft.ChainInfo) *BaseChain {
	if info == nil || info.Hook == nil || info.Hook.Type != "filter" {
		return nil
	}
	return &BaseChain{
		Table: info.Table, Name: info.Name, Hook: info.Hook.Point, Priority: info.Hook.Priority,
		PolicyDrops: info.PolicyDrops,
	}
}

// List returns the filter chains of nftables that see arriving IP packets. It is the one costly read.
func (r *Reading) List() (chains []*BaseChain, err error) {
	all, err := r.reader.Chains(nft.TableID{})
	for _, info := range all {
		family := info.Table.Family
		ip := family == unix.NFPROTO_INET || family == unix.NFPROTO_IPV4 || family == unix.NFPROTO_IPV6
		if c := FilterChain(&info); ip && c != nil && c.Hook <= nft.Forward {
			chains = append(chains, c)
		}
	}
	return chains, err
}

// InForce returns those of the listed chains that are still in force, and the
// chains of legacy iptables, in the order that packets meet them.
func (r *Reading) InForce(listed []*BaseChain) (chains []*BaseChain, err error) {
	for _, old := range listed {
		info, chainErr := r.reader.Chain(old.Table, old.Name)
		table, tableErr := r.reader.Table(old.Table)
		err = errors.Join(err, chainErr, tableErr)
		c := FilterChain(info)
		if c == nil || table == nil || table.Dormant {
			continue
		}
		if r.tables[c.Table] == nil {
			r.tables[c.Table] = &nftTable{reading: r, id: c.Table, chains: map[string][]Rule{}}
		}
		c.Rules = r.tables[c.Table]
		chains = append(chains, c)
	}
	for _, f := range nft.Families {
		legacy, legacyErr := readLegacy(f)
		chains = append(chains, legacy...)
		err = errors.Join(err, legacyErr)
	}
	slices.SortStableFunc(chains, func(a, b *BaseChain) int {
		return cmp.Or(cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Priority, b.Priority))
	})
	return chains, err
}

type nftTable struct {
	reading *Reading
	id      nft.TableID
	chains  map[string][]Rule
}

func (t *nftTable) Chain(name string) []Rule {
	if rules, known := t.chains[name]; known {
		return rules
	}
	stored, err := t.reading.reader.Rules(t.id, name)
	t.reading.err = errors.Join(t.reading.err, err)
	var rules []Rule
	for _, rule := range stored {
		rules = append(rules, ParseCode(rule.Code, t.set))
	}
	t.chains[name] = rules
	return rules
}

func (t *nftTable) set(name string) Set { return nftSet{t.reading.reader, t.id, name} }

type nftSet struct {
	reader *nft.Reader
	table  nft.TableID
	name   string
}

func (s nftSet) KeySize() (int, error) {
	info, err := s.reader.Set(s.table, s.name)
	if info == nil {
		return 0, err
	}
	return info.KeySize, err
}

func (s nftSet) Find(key []byte) (*nft.ElementInfo, error) {
	return s.reader.Lookup(s.table, s.name, key)
}
