package access

import (
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
)

// DaemonSets returns those of all namespaces.
func (api API) DaemonSets(ctx context.Context) ([]appsv1.DaemonSet, error) {
	var list appsv1.DaemonSetList
	body, err := api.Core.Get().AbsPath("/apis/apps/v1/daemonsets").SetHeader("Accept", "application/json").
		Timeout(Timeout).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("listing the DaemonSets: %w", err)
	}
	return list.Items, nil
}
