package workload

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// changingLabel matches the keys whose values differ between a workload's pods, releases or runs. It
// goes by a key's last words, so that it also knows the labels of tools that are not listed here:
// app.kubernetes.io/version, helm.sh/chart, job-name, pod-template-hash, serving.knative.dev/revisionUID.
var changingLabel = regexp.MustCompile(`(?i)(version|revision|generation|chart|hash|checksum|timestamp)$|(?-i:UID)$|` +
	`(^|[-_./])(uid|ver|rev|tag|commit|sha|build|date|index|ordinal|zone|region|` +
	`(job|pod|run|build|deploy|deployment|commit)[-_]?(name|id|number))$`)

// sharedLabels are those that many workloads have alike, so they cannot select one by themselves.
var sharedLabels = []string{"managed-by", "heritage", "part-of", "created-by"}

// Labels returns the labels that a pod's successors will have too, or none if those do not name its workload.
func Labels(all map[string]string) map[string]string {
	labels := maps.Clone(all)
	maps.DeleteFunc(labels, func(key, _ string) bool { return changingLabel.MatchString(key) })
	for key := range labels {
		if name := key[strings.LastIndexByte(key, '/')+1:]; !slices.Contains(sharedLabels, name) {
			return labels
		}
	}
	return nil
}
