package attachment

import "github.com/podway/podway/internal/kernel/rtnl"

// Running returns the finished attachments as their links' aliases describe
// them, without the store. The records have no namespace, hostPorts or bandwidth.
func Running() ([]Record, error) {
	conn, err := rtnl.Open()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	links, err := conn.Links()
	if err != nil {
		return nil, err
	}
	var records []Record
	for _, link := range links {
		if r, ok := parseAlias(link.Alias); ok && r.HostLink == link.Name {
			records = append(records, r)
		}
	}
	return records, nil
}
