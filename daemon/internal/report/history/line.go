// Package history keeps a node's flows in a folder, as lines of JSON. The daemon writes it, and
// podwayctl reads it with no daemon.
//
// A line is a version, a flow's counts and then its identity. So lines are summed by the bytes of
// their identity, and each identity is decoded at most once.
package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// version is that of the lines' format.
const version = 1

// longestLine is more than a flow can take, since an object in the API cannot be larger than 1.5 MiB.
const longestLine = 4 << 20

// ErrNewer is the cause when a later release has written the history.
var ErrNewer = errors.New("a newer release of Podway has written it, and this one leaves it untouched")

var errDamaged = errors.New("the line is damaged")

// identity is the end of a line: a status.Identity in JSON, without its opening brace.
type identity = string

func encodeIdentity(id status.Identity) identity {
	object, _ := json.Marshal(id) // it has no value that can fail
	return string(object[1:])
}

func appendLine(b []byte, c status.Counts, id identity) []byte {
	const layout = "2006-01-02T15:04:05.000Z"
	b = strconv.AppendInt(append(b, `{"version":`...), version, 10)
	b = c.Time.UTC().AppendFormat(append(b, `,"time":"`...), layout)
	b = c.First.UTC().AppendFormat(append(b, `","first":"`...), layout)
	b = strconv.AppendUint(append(b, `","connections":`...), c.Connections, 10)
	b = strconv.AppendUint(append(b, `,"bytesSent":`...), c.BytesSent, 10)
	b = strconv.AppendUint(append(b, `,"bytesReceived":`...), c.BytesReceived, 10)
	return append(append(append(b, ','), id...), '\n')
}

// fields reads the start of a line, in the order in which appendLine writes it.
type fields struct {
	rest []byte
	err  error
}

func (f *fields) next(prefix string) []byte {
	rest, hasPrefix := bytes.CutPrefix(f.rest, []byte(prefix))
	value, rest, hasComma := bytes.Cut(rest, []byte(","))
	if !hasPrefix || !hasComma {
		f.err = errDamaged
	}
	f.rest = rest
	return value
}

func (f *fields) number(prefix string) uint64 {
	n, err := strconv.ParseUint(string(f.next(prefix)), 10, 64)
	if err != nil {
		f.err = errDamaged
	}
	return n
}

func (f *fields) time(prefix string) (t time.Time) {
	if err := t.UnmarshalJSON(f.next(prefix)); err != nil {
		f.err = errDamaged
	}
	return t
}

func parseLine(line []byte) (c status.Counts, id []byte, err error) {
	f := fields{rest: line}
	if v := f.number(`{"version":`); v > version {
		return c, nil, fmt.Errorf("the flow history has format %d: %w", v, ErrNewer)
	}
	c = status.Counts{
		Time: f.time(`"time":`), First: f.time(`"first":`), Connections: f.number(`"connections":`),
		BytesSent: f.number(`"bytesSent":`), BytesReceived: f.number(`"bytesReceived":`),
	}
	if !bytes.HasSuffix(f.rest, []byte("}")) || bytes.IndexByte(f.rest, 0) >= 0 { // a crash can leave zeros
		return c, nil, errDamaged
	}
	return c, f.rest, f.err
}

// scanned is how far scan got. A last line with no end is being written, or was when the node crashed.
type scanned struct {
	size    int64
	damaged int
}

// scan calls each for the whole lines of a file. each must not keep id.
func scan(file io.Reader, each func(c status.Counts, id []byte)) (s scanned, err error) {
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 64<<10), longestLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n'); end >= 0 {
			return end + 1, data[:end], nil
		}
		if len(data) >= longestLine {
			return len(data), data[:0], nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		s.size += int64(len(lines.Bytes())) + 1
		switch counts, id, err := parseLine(lines.Bytes()); {
		case errors.Is(err, ErrNewer):
			return s, err
		case err != nil:
			s.damaged++
		default:
			each(counts, id)
		}
	}
	return s, lines.Err()
}

// sums adds up lines by their identity.
type sums map[identity]*status.Counts

func (s sums) add(c status.Counts, id []byte) {
	if sum := s[string(id)]; sum != nil {
		sum.Add(c)
	} else {
		s[string(id)] = new(c)
	}
}

// decoder decodes identities. Many share an end, as those of a scan do, so it decodes each end once.
type decoder struct {
	ends  map[string]status.FlowEnd
	rests map[string]*status.Identity
}

func newDecoder() *decoder {
	return &decoder{ends: map[string]status.FlowEnd{}, rests: map[string]*status.Identity{}}
}

func (d *decoder) decode(id []byte) (decoded status.Identity, err error) {
	// JSON escapes each quote in a string, and a label's value is no object. So these are keys of the identity itself.
	ends, isFlow := bytes.CutPrefix(id, []byte(`"from":`))
	from, ends, hasTo := bytes.Cut(ends, []byte(`,"to":{`))
	toSize := bytes.Index(ends, []byte(`},"protocol":`)) + 1
	if !isFlow || !hasTo || toSize == 0 {
		var whole status.Identity
		err := json.Unmarshal(append([]byte("{"), id...), &whole)
		return whole, err
	}
	rest := d.rests[string(ends[toSize+1:])]
	if rest == nil {
		rest = &status.Identity{}
		if err := json.Unmarshal(append([]byte("{"), ends[toSize+1:]...), rest); err != nil {
			return decoded, err
		}
		d.rests[string(ends[toSize+1:])] = rest
	}
	decoded = *rest
	var fromErr, toErr error
	decoded.From, fromErr = d.end(bytes.TrimPrefix(from, []byte("{")))
	decoded.To, toErr = d.end(ends[:toSize])
	return decoded, errors.Join(fromErr, toErr)
}

func (d *decoder) end(text []byte) (status.FlowEnd, error) {
	if known, ok := d.ends[string(text)]; ok {
		return known, nil
	}
	var end status.FlowEnd
	if err := json.Unmarshal(append([]byte("{"), text...), &end); err != nil {
		return end, err
	}
	d.ends[string(text)] = end
	return end, nil
}
