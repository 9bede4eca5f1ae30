package nlsock

import (
	"errors"

	"golang.org/x/sys/unix"
)

// batchBuffer is a limit: the kernel allocates none of it. A batch is one datagram, and all its errors queue up.
const batchBuffer = 256 << 20

// Batch has a netfilter subsystem make all the changes or none. One refused message
// makes later ones fail too, so it returns the first error. The socket must then be closed.
func (s *Socket) Batch(subsystem uint8, messages []Message) error {
	return s.batch(subsystem, messages, true)
}

// CheckBatch returns the error that Batch would, and changes nothing: the kernel undoes a batch that has no end.
func (s *Socket) CheckBatch(subsystem uint8, messages []Message) error {
	return s.batch(subsystem, messages, false)
}

func (s *Socket) batch(subsystem uint8, messages []Message, commit bool) error {
	Enlarge(s.fd, batchBuffer)
	header := Attributes{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, subsystem}
	size := 2 * (unix.SizeofNlMsghdr + len(header))
	for _, m := range messages {
		size += unix.SizeofNlMsghdr + len(m.Body)
	}
	first := s.seq + 1
	b := s.frame(make([]byte, 0, size), Message{Kind: unix.NFNL_MSG_BATCH_BEGIN, Body: header})
	for i, m := range messages {
		if i == len(messages)-1 {
			m.Flags |= unix.NLM_F_ACK
		}
		b = s.frame(b, m)
	}
	if commit {
		b = s.frame(b, Message{Kind: unix.NFNL_MSG_BATCH_END, Body: header})
	}
	if err := s.send(b); err != nil {
		return err
	}
	for {
		answers, err := s.receive(0)
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // the first error is still in the queue
			return err
		}
		for _, a := range answers {
			if a.Header.Type == unix.NLMSG_ERROR && a.Header.Seq-first <= s.seq-first {
				return failure(a)
			}
		}
	}
}
