package services

import (
	"encoding/binary"
	"slices"
)

// portMembers is the slices that serve one of a Service's ports in one family.
type portMembers struct {
	slices []*Slice
	// numbers has the port's number in each slice. They are all 0 if targetPort is set.
	numbers []uint16
	// targetPort is the port's number if all slices agree on it, as they do outside a rollout, and else 0.
	targetPort uint16
	// count is that of the endpoints, ready or not.
	count int
	// key is the same for two ports exactly if slices and numbers are. Such ports share the work on their endpoints.
	key string
}

// members returns the slices of each of the Service's ports. Its cost is the size of the objects, and not the
// product of ports and endpoints.
func (s *Service) members(v6 bool) []portMembers {
	indexOf := make(map[Port]int, len(s.Ports))
	for i, port := range s.Ports {
		indexOf[Port{Name: port.Name, Protocol: port.Protocol}] = i
	}
	all, keys := make([]portMembers, len(s.Ports)), make([][]byte, len(s.Ports))
	for position, slice := range s.Slices {
		count := slice.count(v6)
		for _, port := range slice.Ports {
			i, found := indexOf[Port{Name: port.Name, Protocol: port.Protocol}]
			if !found || count == 0 {
				continue
			}
			m := &all[i]
			m.slices, m.numbers = append(m.slices, slice), append(m.numbers, port.Port)
			m.count += count
			keys[i] = binary.BigEndian.AppendUint32(keys[i], uint32(position))
		}
	}
	for i := range all {
		m := &all[i]
		if len(m.numbers) > 0 && slices.Min(m.numbers) == slices.Max(m.numbers) {
			m.targetPort = m.numbers[0]
			clear(m.numbers)
		}
		for _, number := range m.numbers {
			keys[i] = binary.BigEndian.AppendUint16(keys[i], number)
		}
		m.key = string(keys[i])
	}
	return all
}

func (s *Slice) count(v6 bool) (count int) {
	for i := range s.Endpoints {
		if s.Endpoints[i].Addr.Is6() == v6 {
			count++
		}
	}
	return count
}
