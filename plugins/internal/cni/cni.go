// Package cni is the CNI protocol as both plugins speak it: the environment,
// the choice of handler, results and error codes.
//
// It stands in for the library's skel, which reads input of any size, trips
// over a byte order mark, and refuses the node's own namespace only after the
// handler has run.
package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	cniversion "github.com/containernetworking/cni/pkg/version"

	"github.com/podway/podway/internal/calllog"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/version"
	"github.com/podway/podway/ipam"
)

// Call is one request of the runtime.
type Call struct {
	*netconf.Document
	// Owner has only the network in GC and STATUS.
	Owner ipam.Owner
	Netns string
	Args  netconf.Args
}

// Plugin is a handler for each verb. A nil handler succeeds.
type Plugin struct {
	Name                   string
	Add                    func(*Call) (*types100.Result, error)
	Del, Check, GC, Status func(*Call) error
	// Versions are the CNI versions that it serves.
	Versions []string
	// Logged says whether calls go into the call log.
	Logged bool
}

// Main serves the call in the environment, and exits with 1 if it fails.
func (p Plugin) Main() {
	start := time.Now()
	verb := os.Getenv("CNI_COMMAND")
	call, err := p.serve(verb)
	entry := calllog.Call{Time: start.UTC(), Verb: verb}
	if err != nil {
		failure := errorOf(err)
		entry.Code, entry.Error = failure.Code, failure.Error()
		printError(call, failure)
	}
	// A runtime asks for STATUS every few seconds, which would push all else out.
	if p.Logged && call != nil && (verb != "STATUS" || err != nil) {
		entry.Network, entry.ContainerID, entry.Pod = call.Name, call.Owner.ContainerID, call.Args.Pod.String()
		entry.Duration = time.Since(start)
		_ = calllog.Append(call.DataDir, entry) // never worth failing a call for
	}
	if err != nil {
		os.Exit(1)
	}
}

func (p Plugin) serve(verb string) (*Call, error) {
	var handle func(*Call) error
	since := "0.1.0"
	switch verb {
	case "":
		fmt.Fprintf(os.Stderr, "%s %s is a CNI plugin, for a container runtime or cnitool to run.\nCNI versions: %s\n",
			p.Name, version.String(), strings.Join(p.Versions, ", "))
		return nil, nil
	case "VERSION":
		return nil, cniversion.PluginSupports(p.Versions...).Encode(os.Stdout)
	case "ADD":
		handle = p.add
	case "DEL":
		handle = p.Del
	case "CHECK":
		handle, since = p.Check, "0.4.0"
	case "GC":
		handle, since = p.GC, "1.1.0"
	case "STATUS":
		handle, since = p.Status, "1.1.0"
	default:
		return nil, badVariable("CNI_COMMAND", "ADD, DEL, CHECK, GC, STATUS or VERSION")
	}
	doc, err := netconf.Read(os.Stdin, p.Versions)
	if err != nil {
		return nil, err
	}
	call := &Call{Document: doc, Owner: ipam.Owner{Network: doc.Name}, Args: netconf.ParseArgs(os.Getenv("CNI_ARGS"))}
	if !doc.AtLeast(since) {
		return call, Errorf(types.ErrIncompatibleCNIVersion, "cniVersion is %q: %s needs %s or later", doc.CNIVersion,
			verb, since)
	}
	if verb != "GC" && verb != "STATUS" {
		err = call.readAttachment(verb)
	}
	if err != nil || handle == nil {
		return call, err
	}
	return call, handle(call)
}

func (c *Call) readAttachment(verb string) error {
	c.Owner.ContainerID = os.Getenv("CNI_CONTAINERID")
	c.Owner.IfName = os.Getenv("CNI_IFNAME")
	c.Netns = os.Getenv("CNI_NETNS")
	// The kernel would read '%' as a pattern.
	forbidden := func(r rune) bool {
		return unicode.IsSpace(r) || !unicode.IsPrint(r) || strings.ContainsRune("/:%\ufffd", r)
	}
	switch name := c.Owner.IfName; {
	case !netconf.IsName(c.Owner.ContainerID):
		return badVariable("CNI_CONTAINERID", netconf.NameRule)
	case name == "" || len(name) > 15 || name == "." || name == ".." || strings.ContainsFunc(name, forbidden):
		return badVariable("CNI_IFNAME", "a link name of at most 15 bytes, without spaces, '/', ':' or '%'")
	case verb != "DEL" && c.Netns == "":
		return badVariable("CNI_NETNS", "the path of the pod's network namespace")
	}
	return nil
}

// InOwnNamespace reports whether CNI_NETNS is the plugin's own namespace, and
// CNI_NETNS_OVERRIDE does not allow that.
func (c *Call) InOwnNamespace() bool {
	if override := os.Getenv("CNI_NETNS_OVERRIDE"); override == "1" || strings.EqualFold(override, "true") {
		return false
	}
	theirs, err := os.Stat(c.Netns)
	own, ownErr := os.Stat("/proc/thread-self/ns/net")
	return err == nil && ownErr == nil && os.SameFile(theirs, own)
}

func (p Plugin) add(c *Call) error {
	if c.InOwnNamespace() {
		return Errorf(types.ErrInvalidNetNS, "CNI_NETNS %q is the node's own network namespace, not a pod's", c.Netns)
	}
	result, err := p.Add(c)
	if err != nil {
		return err
	}
	if !c.AtLeast("1.1.0") {
		for _, link := range result.Interfaces {
			link.Mtu = 0
		}
	}
	result.CNIVersion = types100.ImplementedSpecVersion
	return types.PrintResult(result, c.CNIVersion)
}

// Errorf returns an error with a CNI code.
func Errorf(code uint, format string, args ...any) error {
	return types.NewError(code, fmt.Sprintf(format, args...), "")
}

func badVariable(name, rule string) error {
	return Errorf(types.ErrInvalidEnvironmentVariables, "%s is %.300q: it must be %s", name, os.Getenv(name), rule)
}

func errorOf(err error) *types.Error {
	code := types.ErrInternal
	coded, isCoded := errors.AsType[*types.Error](err)
	_, isFile := errors.AsType[*fs.PathError](err)
	_, isLink := errors.AsType[*os.LinkError](err)
	switch {
	case isCoded:
		code = coded.Code
	case errors.Is(err, ipam.ErrFull), errors.Is(err, ipam.ErrTaken):
		code = types.ErrTryAgainLater
	case errors.Is(err, ipam.ErrOutside):
		code = types.ErrInvalidNetworkConfig
	case errors.Is(err, ipam.ErrLeased):
		code = types.ErrInvalidEnvironmentVariables
	case isFile, isLink, errors.Is(err, ipam.ErrNewer), errors.Is(err, ipam.ErrDamaged):
		code = types.ErrIOFailure
	}
	return types.NewError(code, strings.ReplaceAll(err.Error(), "\n", "; "), "")
}

func printError(call *Call, failure *types.Error) {
	answer := struct {
		CNIVersion string `json:"cniVersion"`
		*types.Error
	}{types100.ImplementedSpecVersion, failure}
	if call != nil {
		answer.CNIVersion = call.CNIVersion
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(answer)
}
