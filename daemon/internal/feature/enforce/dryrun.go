package enforce

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// DryRunMisspelt is the reason of the Event on a policy that is enforced although it seems to ask for a dry run.
const DryRunMisspelt problem.Kind = "DryRunMisspelt"

// spellingReporter keeps an Event on each such policy. All nodes write the same Event. It is safe for concurrent use.
type spellingReporter struct {
	runner   *reconcile.Runner
	warnings atomic.Pointer[[]publish.Warning]
}

func (s *spellingReporter) start(node *feature.Node) {
	s.warnings.Store(new([]publish.Warning))
	current := func() []publish.Warning { return slices.Clone(*s.warnings.Load()) }
	events := &publish.Events{Client: node.API, Host: node.NodeName, Current: current}
	s.runner = node.Parts.Add(reconcile.Spec{Name: "policy events"}, events)
}

// report does nothing unless start was called.
func (s *spellingReporter) report(policies []*policy.Policy) {
	if s.runner == nil {
		return
	}
	var warnings []publish.Warning
	for _, p := range policies {
		if p.Misspelt == nil {
			continue
		}
		subject := publish.Subject{
			APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy", Namespace: p.Namespace, Name: p.Name,
			UID: p.Misspelt.PolicyUID,
		}
		if p.Tier != policy.Namespaced {
			subject.APIVersion, subject.Kind = "policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy"
		}
		warnings = append(warnings, publish.Warning{Subject: subject, Problem: problem.New(DryRunMisspelt,
			`this policy is enforced: it has the annotation %.100s: %.40q, and a dry run takes exactly %s: "true"`,
			p.Misspelt.Key, p.Misspelt.Value, owned.DryRunAnnotation)})
	}
	if before := s.warnings.Swap(&warnings); len(*before)+len(warnings) > 0 {
		s.runner.Wake()
	}
}

// newDryRunTable returns a table that logs and passes what its rules refuse. It
// belongs to this process, as nobody else reads the log, and so needs no repair.
func newDryRunTable() *table {
	return &table{writer: nft.NewOwnedWriter(owned.PolicyDryRunTable), dryRun: true}
}

// tryOut writes the rules of a dry run, or removes them. A failure holds up no pod.
func (r *reconciler) tryOut(elements policy.Elements) error {
	program := r.compiled.dryRun
	if program == nil {
		r.endDryRun()
		return nil
	}
	_, err := r.dryRunTable.apply(program, elements, nil)
	if err != nil {
		return fmt.Errorf("what the dry run would refuse is not shown; it needs Linux 5.12: %w", err)
	}
	return nil
}

func (r *reconciler) endDryRun() {
	r.dryRunTable.writer.Close()
	r.dryRunTable = newDryRunTable()
}
