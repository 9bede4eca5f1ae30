package kubelab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/podway/podway/internal/lab"
)

// patience bounds a wait for Kubernetes, which backs off and retries slowly on a busy machine.
var patience = 2 * lab.Patience

// Await is lab.Eventually for what a cluster does: it asks less often, and waits longer.
func Await(t lab.T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting until %s: %v", what, err)
		}
	}
}

// Get reads an object or a list, by its path in the API.
func Get[T any](c *Cluster, path string) (object T, err error) {
	body, err := c.request(path)
	if err == nil {
		err = json.Unmarshal(body, &object)
	}
	return object, err
}

func (c *Cluster) request(path string) ([]byte, error) {
	request, err := http.NewRequest(http.MethodGet, c.APIServer+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	return Send(c.client, request)
}

// TryPatch sends a strategic merge patch with a token, as a dry run.
func (c *Cluster) TryPatch(token, path, patch string) error {
	request, err := http.NewRequest(http.MethodPatch, c.APIServer+path+"?dryRun=All", bytes.NewBufferString(patch))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	_, err = Send(c.client, request)
	return err
}

// Command returns a command that is set up as the cluster's administrator.
// Run it inside Control.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+c.Dir+"/cache", "NO_PROXY=*",
		"no_proxy=*")
	return cmd
}

func (c *Cluster) try(input, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := c.Command(program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewBufferString(input), &stdout, &stderr
	if err := c.Control.Do(cmd.Run); err != nil {
		return stdout.String(), fmt.Errorf("%s %q: %w: %s", program, args, err, &stderr)
	}
	return stdout.String(), nil
}

func (c *Cluster) run(input, program string, args ...string) string {
	c.t.Helper()
	out, err := c.try(input, program, args...)
	lab.Must(c.t, "running", err)
	return out
}

// TryKubectl runs kubectl and returns its standard output.
func (c *Cluster) TryKubectl(args ...string) (string, error) { return c.try("", "kubectl", args...) }

// Kubectl is TryKubectl for a command that must succeed.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return c.run("", "kubectl", args...)
}

// Apply creates or updates the objects in a manifest.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	c.run(manifest, "kubectl", "apply", "--filename=-")
}

// Fetch returns the body of a page that must have the status OK.
func Fetch(client *http.Client, url string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	body, err := Send(client, request)
	return string(body), err
}

// Send is Fetch for any request.
func Send(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", request.Method, request.URL, response.Status, bytes.TrimSpace(body))
	}
	return body, err
}
