// Package report is the protocol of the tester, the program in the cluster
// lab's pods. It touches nothing but the sockets that it is given.
package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// Port is where every tester answers, over HTTP and UDP.
const Port = 3000

// Answer is a tester's reply to any request.
type Answer struct {
	// Server is the pod's name.
	Server string
	// Client is the source address that the pod saw.
	Client netip.Addr
	// Padding makes an answer over TCP need full-size segments.
	Padding string `json:",omitempty"`
}

// Errand is a number of requests to one server. A tester runs one that is posted to /errand.
type Errand struct {
	// Network is "tcp" for a new connection each time, or "udp" for one socket.
	Network string
	// To is a host and port.
	To    string
	Count int
	// Pause lies between two requests.
	Pause time.Duration
	// Timeout is for each request. None is repeated, so a lost datagram is an error.
	Timeout time.Duration
}

// Run makes the requests from the calling thread's network namespace.
func (e Errand) Run() ([]Answer, error) {
	var answers []Answer
	var conn net.Conn
	for i := range e.Count {
		if conn == nil {
			var err error
			if conn, err = (&net.Dialer{Timeout: e.Timeout, FallbackDelay: -1}).Dial(e.Network, e.To); err != nil {
				return nil, fmt.Errorf("request %d: %w", i+1, err)
			}
		}
		answer, err := e.ask(conn)
		if err != nil || e.Network == "tcp" || i == e.Count-1 {
			_ = conn.Close()
			conn = nil
		}
		if err != nil {
			return nil, fmt.Errorf("request %d: %w", i+1, err)
		}
		answer.Padding = ""
		answers = append(answers, answer)
		time.Sleep(e.Pause)
	}
	return answers, nil
}

func (e Errand) ask(conn net.Conn) (answer Answer, err error) {
	_ = conn.SetDeadline(time.Now().Add(e.Timeout))
	if _, err := fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return answer, err
	}
	if e.Network == "udp" {
		err = json.NewDecoder(conn).Decode(&answer)
		return answer, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
