package calico

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// labelSelector is Kubernetes' own.
type labelSelector struct {
	MatchExpressions []requirement `json:"matchExpressions,omitempty"`
}

type requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// podSelection is what Calico's selectors say of pods and of their namespaces.
type podSelection struct {
	Namespaces labelSelector `json:"namespaceSelector"`
	Pods       labelSelector `json:"podSelector"`
}

const (
	keyPattern   = `([\w./-]+)`
	valuePattern = `['"]([\w.-]*)['"]`
	// namespaceName is the label by which Kubernetes selects a namespace by its name.
	namespaceName = "kubernetes.io/metadata.name"
)

var (
	existence  = regexp.MustCompile(`^(!?)\s*has\(\s*` + keyPattern + `\s*\)$`)
	comparison = regexp.MustCompile(`^` + keyPattern + `\s*(==|!=)\s*` + valuePattern + `$`)
	membership = regexp.MustCompile(`^` + keyPattern + `\s+(in|not\s+in)\s*\{((?:\s*` + valuePattern + `\s*,?)+)\s*\}$`)
	quoted     = regexp.MustCompile(valuePattern)
)

// parseSelector takes the terms of Calico's language that Kubernetes has too, joined by &&.
func parseSelector(text string) (requirements []requirement, err error) {
	for term := range strings.SplitSeq(text, "&&") {
		term = strings.TrimSpace(term)
		if term == "" || term == "all()" {
			continue
		}
		r, ok := parseTerm(term)
		if !ok {
			return nil, fmt.Errorf("the selector %.120q has no equal", text)
		}
		requirements = append(requirements, r)
	}
	return requirements, nil
}

func parseTerm(term string) (r requirement, ok bool) {
	operators := map[string]string{"": "Exists", "!": "DoesNotExist", "==": "In", "!=": "NotIn", "in": "In"}
	if m := existence.FindStringSubmatch(term); m != nil {
		return requirement{Key: m[2], Operator: operators[m[1]]}, true
	}
	m := comparison.FindStringSubmatch(term)
	if m != nil {
		return requirement{m[1], operators[m[2]], []string{m[3]}}, true
	}
	m = membership.FindStringSubmatch(term)
	if m == nil {
		return r, false
	}
	r = requirement{Key: m[1], Operator: cmp.Or(operators[m[2]], "NotIn")}
	for _, value := range quoted.FindAllStringSubmatch(m[3], -1) {
		r.Values = append(r.Values, value[1])
	}
	return r, true
}

// selectPods joins a selector of pods with one of namespaces. Calico has labels of its own for a namespace's name.
func selectPods(pods, namespaces string) (s podSelection, err error) {
	ofPods, podsErr := parseSelector(pods)
	ofNamespaces, namespacesErr := parseSelector(namespaces)
	if err := cmp.Or(podsErr, namespacesErr); err != nil {
		return s, err
	}
	for i, r := range slices.Concat(ofPods, ofNamespaces) {
		target, nameKey := &s.Pods, "projectcalico.org/namespace"
		if i >= len(ofPods) {
			target, nameKey = &s.Namespaces, "projectcalico.org/name"
		}
		if r.Key == nameKey {
			target, r.Key = &s.Namespaces, namespaceName
		}
		if strings.HasPrefix(r.Key, annotationPrefix+"/") {
			return s, fmt.Errorf("only Calico has the label %s", r.Key)
		}
		target.MatchExpressions = append(target.MatchExpressions, r)
	}
	return s, nil
}

// within narrows a selection to one namespace.
func (s podSelection) within(namespace string) podSelection {
	s.Namespaces.MatchExpressions = append(s.Namespaces.MatchExpressions,
		requirement{namespaceName, "In", []string{namespace}})
	return s
}
