package local

import (
	"context"
	"fmt"
	"net/http"

	"github.com/podway/podway/daemon/internal/report/status"
)

// Drops returns what policy refused after a time in Unix nanoseconds, the oldest first.
func (c Client) Drops(ctx context.Context, after int64) ([]status.Drop, error) {
	return call[[]status.Drop](ctx, c, http.MethodGet, fmt.Sprint(status.DropsPath, "?after=", after))
}
