package report

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// Server answers on Port.
type Server struct {
	tcp *net.TCPListener
	udp *net.UDPConn
}

// Listen starts a server in the calling thread's network namespace. Its answers carry the name.
func Listen(name string) (*Server, error) {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6unspecified, Port: Port})
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv6unspecified, Port: Port})
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	mux, padding := http.NewServeMux(), strings.Repeat(".", 8<<10)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		client, _ := netip.ParseAddrPort(r.RemoteAddr)
		_ = json.NewEncoder(w).Encode(Answer{Server: name, Client: client.Addr().Unmap(), Padding: padding})
	})
	mux.HandleFunc("POST /errand", runErrand)
	go func() { _ = http.Serve(tcp, mux) }()
	go serveUDP(udp, name)
	return &Server{tcp, udp}, nil
}

// Close stops the server.
func (s *Server) Close() error { return errors.Join(s.tcp.Close(), s.udp.Close()) }

func serveUDP(conn *net.UDPConn, name string) {
	for buf := make([]byte, 2048); ; {
		_, client, err := conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		answer, _ := json.Marshal(Answer{Server: name, Client: client.Addr().Unmap()})
		_, _ = conn.WriteToUDPAddrPort(answer, client)
	}
}

func runErrand(w http.ResponseWriter, r *http.Request) {
	var errand Errand
	if err := json.NewDecoder(r.Body).Decode(&errand); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	answers, err := errand.Run()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	_ = json.NewEncoder(w).Encode(answers)
}
