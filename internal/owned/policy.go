package owned

// DryRunAnnotation on a policy, with the value "true", makes it change no verdict.
const DryRunAnnotation = "podway.github.io/dry-run"

// PolicyDryRunTable has the rules of all policies while one is in a dry run. It drops nothing, and
// ends with the daemon.
const PolicyDryRunTable = "podway-policy-dry-run"

// DropLogGroup is the netfilter log group to which policy sends what it refuses.
const DropLogGroup = 11200

// PolicyDNSTable hands DNS answers to the daemon while a local pod has a rule with domainNames. It
// ends with the daemon.
const PolicyDNSTable = "podway-policy-dns"

// DNSQueue is the netfilter queue of PolicyDNSTable.
const DNSQueue = 11200

// MarkDNS is the packet mark bit of the answers in DNSQueue. A mark keeps their flow off the fast path.
const MarkDNS = 0x0800
