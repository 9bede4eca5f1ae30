package owned

// DryRunAnnotation on a policy, with the value "true", makes it change no verdict.
const DryRunAnnotation = "podway.github.io/dry-run"

// PolicyDryRunTable has the rules of all policies while one is in a dry run. It drops nothing, and
// ends with the daemon.
const PolicyDryRunTable = "podway-policy-dry-run"

// PriorityPolicyDryRun, at input and forward, is where only what the enforced policies have passed arrives.
const PriorityPolicyDryRun = PriorityPolicyCopy + 1

// DropLogGroup is the netfilter log group to which policy sends what it refuses.
const DropLogGroup = 11200
