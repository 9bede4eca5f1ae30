package ctl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(servicesCommand) }

func servicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "services [[NAMESPACE/]NAME...]",
		Short: "Show where a node sends each Service's connections",
		Long: "Lists each address and port of each Service, with the endpoints that a node uses for it.\n" +
			"It needs Podway's Service proxy. \"explain\" follows a Service with any proxy.",
		Example:           "  podwayctl services\n  podwayctl services --node worker-1 kube-system/kube-dns",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	ask, output := nodeFlags(cmd, session.Services), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		all, err := ask(session.None{})
		if err != nil {
			return err
		}
		if len(names) == 0 {
			return show(cmd, output, all, showServices)
		}
		var named []status.Service
		for _, name := range names {
			found := slices.DeleteFunc(slices.Clone(all), func(s status.Service) bool {
				return s.Name != name && s.String() != name
			})
			if len(found) == 0 {
				return fmt.Errorf("the node knows no Service %q that has a ClusterIP", name)
			}
			named = append(named, found...)
		}
		return show(cmd, output, named, showServices)
	}
	return cmd
}

func showServices(p *page, services []status.Service) {
	p.row("SERVICE", "KIND", "ADDRESS", "ENDPOINTS")
	for _, s := range services {
		if s.OtherProxy {
			p.row(s.String(), s.Type, "", "left to another proxy, by its label")
		}
		for _, f := range s.Frontends {
			address := fmt.Sprintf("%s/%s", f.Address, f.Protocol)
			endpoints := poolCell(f.Pool)
			if f.LostTo != "" {
				endpoints = cell{bad, "taken by " + f.LostTo}
			}
			p.cells(append(plainCells(s.String(), f.Kind, address), endpoints)...)
			if f.Outside != nil && f.LostTo == "" {
				p.cells(append(plainCells("", "", "  from outside"), poolCell(*f.Outside))...)
			}
			if len(f.Allowed) > 0 {
				p.row("", "", "  only from", strings.Join(texts(f.Allowed), ", "))
			}
		}
	}
}

func poolCell(pool status.Pool) cell {
	if len(pool.Endpoints) == 0 {
		return cell{warning, pool.Otherwise}
	}
	return cell{plain, some(texts(pool.Endpoints))}
}

func texts[T fmt.Stringer](values []T) (all []string) {
	for _, value := range values {
		all = append(all, value.String())
	}
	return all
}
