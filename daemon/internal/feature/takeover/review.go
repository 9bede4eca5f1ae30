package takeover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/reconcile"
)

// reviewEvery is long, since every node asks.
const reviewEvery = 5 * time.Minute

// reviewsItself reports whether the network has API objects of its own, and no controller that watches them.
func (f *Feature) reviewsItself() bool { return f.network.Review != nil && !f.network.OwnAllocator }

// checkObjects fails if the network enforces something that Podway would not, or if that cannot be known.
func (f *Feature) checkObjects(ctx context.Context, nodes []*cluster.Node) error {
	if f.network.Review == nil {
		return nil
	}
	review, err := f.network.Review(ctx, f.Node.API.GetJSON, nodes)
	if err != nil {
		return fmt.Errorf("looking for %s's own policies (the chart's value takeOver grants the right): %w",
			f.network.Title, err)
	}
	if len(review.Obstacles) > 0 {
		return errors.New(review.Obstacles[0])
	}
	return nil
}

// addReviewPart warns of the policies of the network's own kinds that are made after the node has moved.
func (f *Feature) addReviewPart() {
	review := func(ctx context.Context, _ bool) (reconcile.Result, error) {
		result := reconcile.Result{Again: reviewEvery}
		found, err := f.network.Review(ctx, f.Node.API.GetJSON, nil)
		result.Report(foreign.PolicyIgnored, foreign.Ignored(found.Titles()))
		result.Report(Failed, err)
		return result, nil
	}
	f.Node.Parts.Add(reconcile.Spec{Name: f.network.Name + " policies"}, reconcile.Func(review))
}
