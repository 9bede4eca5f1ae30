package services

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kubeproxy"
	"github.com/podway/podway/daemon/internal/wake"
)

// A port that is held is tried again this often, and becomes a problem after a while, unless kube-proxy runs.
const retryPort, portPatience = time.Second, 30 * time.Second

// healthServer is the part that answers load balancers as kube-proxy does: on the
// node's health port, and on each Service's healthCheckNodePort.
type healthServer struct {
	address string
	proxy   *proxy
	rival   *takeOver
	// servicePorts tells the host's firewall of the Services' ports.
	servicePorts *wake.Value[[]uint16]

	ports map[string]*healthPort
}

type healthPort struct {
	// server is nil while the port could not be opened.
	server      *http.Server
	wantedSince time.Time
}

// publishPorts returns the Services' ports, and sets servicePorts if they have changed.
func (h *healthServer) publishPorts() (ports []uint16) {
	h.proxy.read(func(routes *model.Proxy) { ports = slices.Sorted(maps.Keys(routes.HealthPorts())) })
	if last := h.servicePorts.Get(); last == nil || !slices.Equal(*last, ports) {
		h.servicePorts.Set(new(ports))
	}
	return ports
}

func (h *healthServer) wanted(servicePorts []uint16) map[string]http.Handler {
	wanted := map[string]http.Handler{}
	if h.address != "" {
		node := http.NewServeMux()
		node.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { h.answerNode(w, true) })
		node.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) { h.answerNode(w, false) })
		wanted[h.address] = node
	}
	for _, port := range servicePorts {
		wanted[fmt.Sprint(":", port)] = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			h.answerService(w, port)
		})
	}
	return wanted
}

func (h *healthServer) Sync(context.Context, bool) (result reconcile.Result, _ error) {
	servicePorts := h.publishPorts()
	wanted, open := h.wanted(servicePorts), map[string]*healthPort{}
	for address, port := range h.ports {
		if wanted[address] == nil && port.server != nil {
			_ = port.server.Close()
		}
	}
	for address, handler := range wanted {
		port := h.ports[address]
		if port == nil {
			port = &healthPort{wantedSince: time.Now()}
		}
		open[address] = port
		err := port.open(address, handler)
		if err == nil {
			continue
		}
		result.Again = retryPort
		if h.rival.runs.Load() {
			port.wantedSince = time.Now()
		}
		if time.Since(port.wantedSince) > portPatience {
			result.Problems = append(result.Problems, problem.New(HealthPortClosed,
				"load balancers cannot check this node: %v; end the program that holds the port", err))
		}
	}
	h.ports = open
	return result, nil
}

func (p *healthPort) open(address string, handler http.Handler) error {
	if p.server != nil {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	p.server = &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() { _ = p.server.Serve(listener) }()
	return nil
}

func (h *healthServer) answerNode(w http.ResponseWriter, mustStay bool) {
	answer := struct {
		LastUpdated  time.Time `json:"lastUpdated"`
		CurrentTime  time.Time `json:"currentTime"`
		Healthy      bool      `json:"healthy"`
		NodeEligible *bool     `json:"nodeEligible,omitempty"`
	}{CurrentTime: time.Now(), Healthy: h.proxy.serving()}
	ok := answer.Healthy
	if ok {
		answer.LastUpdated = answer.CurrentTime
	}
	if mustStay {
		self := h.proxy.self.Get()
		answer.NodeEligible = new(self != nil && !self.Leaving)
		ok = ok && *answer.NodeEligible
	}
	startAnswer(w, ok)
	_ = json.NewEncoder(w).Encode(answer)
}

func (h *healthServer) answerService(w http.ResponseWriter, port uint16) {
	var answer struct {
		Service struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"service"`
		LocalEndpoints int  `json:"localEndpoints"`
		Healthy        bool `json:"serviceProxyHealthy"`
	}
	answer.Healthy = h.proxy.serving()
	h.proxy.read(func(routes *model.Proxy) {
		if s := routes.HealthPorts()[port]; s != nil {
			answer.Service.Namespace, answer.Service.Name = s.Namespace, s.Name
			answer.LocalEndpoints = s.LocalReady(h.proxy.node.Name)
		}
	})
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(answer.LocalEndpoints))
	startAnswer(w, answer.Healthy && answer.LocalEndpoints > 0)
	_ = json.NewEncoder(w).Encode(answer)
}

func startAnswer(w http.ResponseWriter, ok bool) {
	w.Header().Set("Server", kubeproxy.PodwayServer)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
