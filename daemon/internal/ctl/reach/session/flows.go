package session

import (
	"github.com/podway/podway/daemon/internal/report/history"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Flows reads the node's history of flows. It needs no daemon.
const Flows Op[status.FlowQuery, history.Excerpt] = "flows"

// RecordsFlows tells whether the node's daemon runs with --flows.
const RecordsFlows Op[None, bool] = "records-flows"
