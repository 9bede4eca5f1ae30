package policywatch

import (
	"maps"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/owned"
)

// likeDryRun matches owned.DryRunAnnotation, and keys such as podway.io/dryrun that were meant to be it.
var likeDryRun = regexp.MustCompile(`(?i)^podway\b.*dry[-_.]?run$`)

func isDryRun(object metav1.Object) bool {
	return object.GetAnnotations()[owned.DryRunAnnotation] == "true"
}

// misspeltDryRun returns the annotation by which an enforced policy seems to ask for a dry run, or nil.
func misspeltDryRun(object metav1.Object) *policy.Misspelling {
	if isDryRun(object) {
		return nil
	}
	annotations := object.GetAnnotations()
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if likeDryRun.MatchString(key) && annotations[key] != "false" {
			return &policy.Misspelling{PolicyUID: string(object.GetUID()), Key: key, Value: annotations[key]}
		}
	}
	return nil
}
