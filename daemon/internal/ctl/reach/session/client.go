package session

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	longestCall  = 3 * time.Minute
	longestClose = 10 * time.Second
)

// Transport runs a session's server to its end, with this input and output.
type Transport func(ctx context.Context, in *os.File, out io.Writer) error

// Client is the operator's end of a session. It is safe for concurrent use.
type Client struct {
	mu     sync.Mutex
	in     *os.File
	out    *io.PipeReader
	lines  *bufio.Reader
	cancel context.CancelFunc
	ended  chan struct{}
}

// ErrTransport is the cause when the node's podwayctl was not reached at all, or no more.
var ErrTransport = errors.New("no session on the node")

// Start begins a session. If the transport fails, the first call says so.
func Start(transport Transport) (*Client, error) {
	// A real pipe, so that a program that ends is not waited for until its input does.
	serverIn, clientIn, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	clientOut, serverOut := io.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	c := &Client{
		in: clientIn, out: clientOut, lines: bufio.NewReader(clientOut), cancel: cancel, ended: make(chan struct{}),
	}
	go func() {
		defer close(c.ended)
		err := transport(ctx, serverIn, serverOut)
		if err == nil {
			err = errors.New("it ended early")
		}
		_ = serverOut.CloseWithError(fmt.Errorf("%w: %w", ErrTransport, err))
		_ = serverIn.Close()
	}()
	return c, nil
}

// Close gives the node time to clean up.
func (c *Client) Close() {
	c.hangUp()
	select {
	case <-c.ended:
	case <-time.After(longestClose):
	}
	c.cancel()
}

func (c *Client) hangUp() {
	_ = c.in.Close()
	_ = c.out.Close()
}

// Call asks the node. Once ctx has ended, the session takes no more calls.
func (op Op[In, Out]) Call(parent context.Context, c *Client, in In) (out Out, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	input, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	ctx, cancel := context.WithTimeoutCause(parent, longestCall,
		fmt.Errorf("%w: no answer came in %s", ErrTransport, longestCall))
	defer cancel()
	defer context.AfterFunc(ctx, c.hangUp)()
	_ = json.NewEncoder(c.in).Encode(request{string(op), input}) // reading finds the cause
	for {
		line, err := c.lines.ReadBytes('\n')
		if ctx.Err() != nil {
			return out, context.Cause(ctx)
		}
		if err != nil {
			return out, err
		}
		var r response
		err = json.Unmarshal(line, &r)
		switch {
		case err != nil: // such as a login banner
		case r.Error != "":
			return out, errors.New(r.Error)
		case r.Output != nil:
			err = json.Unmarshal(r.Output, &out)
			return out, err
		}
	}
}

// Dialer starts a session on the node of a name.
type Dialer func(ctx context.Context, node string) (*Client, error)
