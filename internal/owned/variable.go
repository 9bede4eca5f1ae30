package owned

import "strings"

// Variable returns the environment variable that stands in for a flag.
func Variable(flag string) string {
	return "PODWAY_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
