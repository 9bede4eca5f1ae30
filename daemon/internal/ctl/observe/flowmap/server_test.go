package flowmap

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/lab"
)

// markup is a name that would show as something else if the page took it for HTML.
const markup = `</script><!--<b id="marked">&amp;`

func get(t *testing.T, address, host string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	lab.Must(t, "making a request", err)
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	lab.Must(t, "asking", err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	lab.Must(t, "reading", err)
	return response.StatusCode, string(body)
}

func liveView(t *testing.T, page, span string) View {
	t.Helper()
	_, body := get(t, page+"snapshot?span="+url.QueryEscape(span), "")
	var snapshot Snapshot
	lab.Must(t, "decoding", json.Unmarshal([]byte(body), &snapshot))
	return snapshot.Views[span]
}

func TestOnlyTheWholeAddressShowsFlows(t *testing.T) {
	page := serve(t, &record{flows: shop()})
	root := page[:strings.LastIndex(page[:len(page)-1], "/")]
	for _, c := range []struct {
		address, host string
		want          int
	}{
		{page, "", http.StatusOK},
		{strings.TrimSuffix(page, "/"), "localhost:8080", http.StatusOK},
		{page, "shop.example", http.StatusForbidden},
		{root, "", http.StatusForbidden},
		{root + "/snapshot?span=Last+hour", "", http.StatusForbidden},
		{page[:len(page)-2] + "/", "", http.StatusForbidden},
		{page + "snapshot?span=never", "", http.StatusNotFound},
	} {
		got, body := get(t, c.address, c.host)
		if got != c.want || strings.Contains(body, "traefik") != (c.want == http.StatusOK) {
			t.Errorf("%s as %q: got %d, want %d: %.80s", c.address, c.host, got, c.want, body)
		}
	}
}

func TestALiveMapFollowsEachSpan(t *testing.T) {
	r := &record{flows: shop()}
	page := serve(t, r)
	hour, day := liveView(t, page, "Last hour"), liveView(t, page, "Last 24 hours")
	if day.link(t, "ops/backup", "shop/db"); len(hour.Links) != len(day.Links)-1 {
		t.Errorf("the hour has %d links, and the day %d", len(hour.Links), len(day.Links))
	}
	r.add(flow("shop/web", "shop/cart", 8080, 100))
	lab.Eventually(t, "the new flow is added", func() error {
		if liveView(t, page, "Last hour").link(t, "shop/web", "shop/cart").Connections != 20 {
			return errors.New("the link does not have 20 connections")
		}
		return nil
	})
}

func TestALiveMapOutlivesAFailure(t *testing.T) {
	r := &record{err: errors.New("flows are off")}
	page := serve(t, r)
	if view := liveView(t, page, "Last hour"); view.Failure != "flows are off" {
		t.Errorf("got %+v", view)
	}
	r.add(shop()...)
	lab.Eventually(t, "the map recovers", func() error {
		if view := liveView(t, page, "Last hour"); view.Failure != "" || len(view.Links) == 0 {
			return errors.New("it has no link")
		}
		return nil
	})
}

func TestASavedPageHoldsOnlyWhatWasAskedFor(t *testing.T) {
	marked := flow("shop/web", "x", 443, 100)
	marked.To.Name = markup
	r := &record{flows: append([]status.Flow{marked}, shop()...)}
	var page bytes.Buffer
	missing, err := Map{Source: r.read, Since: time.Now().Add(-2 * time.Hour)}.Save(t.Context(), &page)
	lab.Must(t, "saving", errors.Join(missing, err))
	for text, want := range map[string]bool{
		"traefik": true, "Last hour": true, "Last 6 hours": false, "backup": false, "connect-src": false, markup: false,
	} {
		if strings.Contains(page.String(), text) != want {
			t.Errorf("that the page holds %q should be %t", text, want)
		}
	}
}
