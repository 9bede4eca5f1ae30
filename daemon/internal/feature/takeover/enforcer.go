package takeover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/kernel/nft"
)

// stopPatience bounds the wait for the network's daemon to end.
const stopPatience = 30 * time.Second

// awaitStopped fails if the network's daemon still runs. It would cut off each pod whose link is renamed, and write its
// rules again. That its Pod is gone proves nothing: with no grace period, the API server forgets a Pod at once.
func awaitStopped(ctx context.Context, network *foreign.Driver) error {
	for deadline := time.Now().Add(stopPatience); answers(ctx, network.Health); time.Sleep(quickPoll) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("%s still runs here, and answers at %s; stop it first",
				network.Daemon, network.Health.URL)
		}
	}
	return nil
}

// answers is also true of a program that is too busy to answer, but not of another program on the same port.
func answers(ctx context.Context, health foreign.Health) bool {
	const patience, longest = 2 * time.Second, 16 << 10
	if health.URL == "" {
		return false
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, health.URL, nil) // the driver's URL is valid
	client := http.Client{
		Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return os.IsTimeout(err) || errors.Is(err, context.Canceled)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(io.LimitReader(response.Body, longest))
	return bytes.Contains(page, []byte(health.Says))
}

// enforces reports whether the network's rules of a family hold every link that has the name of one of its pods'.
func enforces(network *foreign.Driver, family nft.Family) (bool, error) {
	chains, err := chainsIn(network.Policy, []nft.Family{family}, []nft.Family{family})
	return slices.ContainsFunc(chains, func(name string) bool { return strings.Contains(name, network.Enforcing) }), err
}

// leavesOutIPv6 reports whether the network enforces its policies for IPv4 alone.
func leavesOutIPv6(network *foreign.Driver) (bool, error) {
	if network.Enforcing == "" {
		return false, nil
	}
	v4, v4Err := enforces(network, nft.IPv4)
	v6, v6Err := enforces(network, nft.IPv6)
	return v4 && !v6, errors.Join(v4Err, v6Err)
}

// checkEnforcing returns ErrAwaitsPolicy until the network has its rules for each family. It writes them apart.
func (g *Return) checkEnforcing() error {
	for _, podRange := range g.self.Ranges {
		if g.network.Enforcing == "" || podRange.Addr().Is6() && g.record.IPv6Unenforced {
			continue
		}
		holds, err := enforces(g.network, nft.FamilyOf(podRange.Addr()))
		if err != nil {
			return err
		}
		if !holds {
			return ErrAwaitsPolicy
		}
	}
	return nil
}
