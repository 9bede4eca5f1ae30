package testkit

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"

	"github.com/podway/podway/internal/lab"
)

// AskARP sends one request for each address from a host's eth0, and returns the MAC in each answer, by address.
func AskARP(h *lab.Host, addrs ...netip.Addr) (map[netip.Addr][]string, error) {
	var client *arp.Client
	err := h.Do(func() error {
		link, err := net.InterfaceByName("eth0")
		if err == nil {
			client, err = arp.Dial(link)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for _, a := range addrs {
		if err := client.Request(a); err != nil {
			return nil, err
		}
	}
	_ = client.SetDeadline(time.Now().Add(lab.Patience / 400))
	for answers := map[netip.Addr][]string{}; ; {
		answer, _, err := client.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return answers, nil
		}
		if err != nil {
			return nil, err
		}
		if answer.Operation == arp.OperationReply {
			answers[answer.SenderIP] = append(answers[answer.SenderIP], answer.SenderHardwareAddr.String())
		}
	}
}
