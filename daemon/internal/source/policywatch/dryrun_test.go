package policywatch

import (
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
)

func TestAMisspeltDryRunIsEnforcedAndNoted(t *testing.T) {
	const right = "podway.github.io/dry-run"
	for _, test := range []struct {
		key, value       string
		dryRun, misspelt bool
	}{
		{right, "true", true, false}, {right, "false", false, false}, {"example.com/dry-run", "true", false, false},
		{right, "True", false, true}, {right, "yes", false, true}, {right, "", false, true},
		{"podway.github.io/dryRun", "true", false, true}, {"podway.io/dry_run", "true", false, true},
	} {
		object := &networkingv1.NetworkPolicy{}
		object.Annotations = map[string]string{test.key: test.value}
		if p := Policy(object); p.DryRun != test.dryRun || (p.Misspelt != nil) != test.misspelt {
			t.Errorf("%s: %q gives the dry run %t and the misspelling %v", test.key, test.value, p.DryRun, p.Misspelt)
		}
	}
}
