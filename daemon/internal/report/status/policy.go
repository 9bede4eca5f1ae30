package status

// Policy is what the node enforces. It is zero while no policy exists.
type Policy struct {
	// Policies counts those of the whole cluster.
	Policies int `json:"policies"`
	// DryRun counts those among them that change no verdict.
	DryRun int `json:"dryRun,omitempty"`
	// Pods are the node's isolated pods.
	Pods []IsolatedPod `json:"pods,omitempty"`
}

// IsolatedPod is one pod that a policy isolates in at least one direction.
type IsolatedPod struct {
	Pod     Ref       `json:"pod"`
	Link    string    `json:"link"`
	Ingress Isolation `json:"ingress"`
	Egress  Isolation `json:"egress"`
}

// Isolation is one direction of a pod.
type Isolation struct {
	Isolated bool  `json:"isolated"`
	Policies []Ref `json:"policies,omitempty"`
	// ClusterPolicies select the pod and have rules for the direction. They too make it Isolated.
	ClusterPolicies []string `json:"clusterPolicies,omitempty"`
	// Denied counts dropped packets since the direction became isolated. The
	// kernel keeps the count, so it survives a restart of the daemon.
	Denied uint64 `json:"denied"`
}

// Ref names an object in a namespace.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name }
