package access

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/mattn/go-shellwords"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// CheckExec fails for a value of --exec that cannot work.
func CheckExec(template string) error {
	_, err := program(template, "")
	return err
}

// program runs the operator's command. No shell sees it.
func program(template, node string) (session.Transport, error) {
	parser := shellwords.NewParser()
	words, err := parser.Parse(template)
	if err != nil || parser.Position >= 0 || !strings.Contains(template, "{node}") {
		return nil, fmt.Errorf("--exec is %q, and must be one command with {node} in it, such as 'ssh root@{node} "+
			"podwayctl'", template)
	}
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "{node}", node)
	}
	return func(ctx context.Context, in *os.File, out io.Writer) error {
		var complaints stderr
		cmd := exec.CommandContext(ctx, words[0], append(words[1:], session.Command)...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, &complaints
		cmd.WaitDelay = time.Second
		return complaints.explain("running "+strings.Join(words, " "), cmd.Run())
	}, nil
}

// pod runs the podwayctl of the daemon's image, as "kubectl exec" would.
func (a *Access) pod(ctx context.Context, node string) (session.Transport, error) {
	api, err := a.API()
	if err != nil {
		return nil, err
	}
	pod, err := api.RunningDaemonPod(ctx, a.Namespace, node)
	if err != nil {
		return nil, err
	}
	return api.Exec(pod, session.Command)
}

// Exec runs podwayctl in one of Podway's pods.
func (api API) Exec(pod corev1.Pod, args ...string) (session.Transport, error) {
	request := api.Core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		Param("container", daemonContainer).Param("command", "podwayctl")
	for _, arg := range args {
		request = request.Param("command", arg)
	}
	url := request.Param("stdin", "true").Param("stdout", "true").Param("stderr", "true").URL()
	websocket, err := remotecommand.NewWebSocketExecutor(api.config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(api.config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	return func(ctx context.Context, in *os.File, out io.Writer) error {
		var complaints stderr
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: in, Stdout: out, Stderr: &complaints})
		return complaints.explain("running podwayctl in pod "+pod.Namespace+"/"+pod.Name, err)
	}, err
}

// stderr keeps the start of what a program complains of.
type stderr struct {
	mu   sync.Mutex
	text []byte
}

func (s *stderr) Write(b []byte) (int, error) {
	const most = 1000
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, b[:min(len(b), most-len(s.text))]...)
	return len(b), nil
}

func (s *stderr) explain(doing string, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch text := bytes.Join(bytes.Fields(s.text), []byte(" ")); {
	case err == nil:
		return nil
	case len(text) == 0:
		return fmt.Errorf("%s: %w", doing, err)
	default:
		return fmt.Errorf("%s: %w: %s", doing, err, text)
	}
}
