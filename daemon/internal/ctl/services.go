package ctl

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(servicesCommand) }

func servicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "services [[NAMESPACE/]NAME...]",
		Short: "Show where a node sends each Service's connections",
		Long: "Lists each address and port of each Service, with the endpoints that a node uses for it.\n" +
			"It needs Podway's Service proxy. \"explain\" follows a Service with any proxy.",
		Example: "  podwayctl services\n  podwayctl services --node worker-1 kube-system/kube-dns",
	}
	l := listing[status.Service]{
		target: listingFlags(cmd), output: outputFlag(cmd), rows: serviceRows,
		headings: []string{"SERVICE", "KIND", "ADDRESS", "ENDPOINTS"},
	}
	chosen := namespaceFlags(l.target, "only the Services of this `namespace`")
	cmd.ValidArgsFunction = completeServices(l.target)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		services, err := gather(l.target, session.Services, session.None{}, func(s status.Service) bool {
			isNamed := slices.Contains(names, s.Name) || slices.Contains(names, s.String())
			return chosen.Selects(s.Ref) && (isNamed || len(names) == 0)
		})
		if err == nil && len(services.found) == 0 {
			err = chosen.mustExist(cmd.Context(), services.nodes)
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			if !services.has(func(s status.Service) bool { return s.Name == name || s.String() == name }) {
				return fmt.Errorf("there is no Service %q that has a ClusterIP", name)
			}
		}
		return l.show(cmd, services)
	}
	return cmd
}

func serviceRows(s status.Service) (rows [][]cell) {
	add := func(name, kind, address string, endpoints cell) {
		rows = append(rows, append(plainCells(name, kind, address), endpoints))
	}
	if s.OtherProxy {
		add(s.String(), s.Type, "", cell{plain, "left to another proxy, by its label"})
	}
	if s.LeftOut != "" {
		add(s.String(), s.Type, "", cell{bad, "left out: " + s.LeftOut})
	}
	for _, f := range s.Frontends {
		endpoints := poolCell(f.Pool)
		if f.LostTo != "" {
			endpoints = cell{bad, "taken by " + f.LostTo}
		}
		if f.Refused != "" {
			endpoints = cell{bad, "not served: " + f.Refused}
		}
		add(s.String(), f.Kind, fmt.Sprintf("%s/%s", f.Address, f.Protocol), endpoints)
		if f.Outside != nil && f.LostTo == "" && f.Refused == "" {
			add("", "", "  from outside", poolCell(*f.Outside))
		}
		if len(f.Allowed) > 0 {
			add("", "", "  only from", cell{plain, join(f.Allowed)})
		}
	}
	return rows
}

func poolCell(pool status.Pool) cell {
	if len(pool.Endpoints) == 0 {
		return cell{warning, pool.Otherwise}
	}
	if pool.Unlisted > 0 {
		return cell{plain, fmt.Sprintf("%s and %d more", pool.Endpoints[0], len(pool.Endpoints)-1+pool.Unlisted)}
	}
	return cell{plain, some(texts(pool.Endpoints))}
}
