// Package flagvalue holds the kinds of flag that pflag lacks.
package flagvalue

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/owned"
)

// choice is a flag with a fixed set of values.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

// OneOf returns a flag whose default is the first allowed value.
func OneOf[T ~string](value *T, allowed ...T) pflag.Value {
	*value = allowed[0]
	return choice[T]{value, allowed}
}

func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Type() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(c.allowed), "[]"), " ", "|")
}

func (c choice[T]) Set(text string) error {
	if !slices.Contains(c.allowed, T(text)) {
		return fmt.Errorf("it must be one of %s", c.Type())
	}
	*c.value = T(text)
	return nil
}

type cidrs struct{ ranges *[]netip.Prefix }

// CIDRs returns a repeatable flag. A value may hold several ranges, split by commas.
func CIDRs(ranges *[]netip.Prefix) pflag.Value { return cidrs{ranges} }

func (c cidrs) String() string { return strings.Trim(fmt.Sprint(*c.ranges), "[]") }
func (c cidrs) Type() string   { return "CIDR" }

func (c cidrs) Set(text string) error {
	for one := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(one) == "" {
			continue
		}
		p, err := cluster.ParseCIDR(one)
		if err != nil {
			return err
		}
		*c.ranges = append(*c.ranges, p)
	}
	return nil
}

// FromEnvironment sets each flag that the command line left alone.
func FromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := owned.Variable(f.Name)
		value := strings.TrimSpace(os.Getenv(name))
		if f.Changed || value == "" || err != nil || f.Name == "help" || f.Name == "version" {
			return
		}
		if setErr := f.Value.Set(value); setErr != nil {
			err = fmt.Errorf("invalid value %q for %s: %w", value, name, setErr)
		}
	})
	return err
}
