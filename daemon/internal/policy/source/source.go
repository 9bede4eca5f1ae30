// Package source reads NetworkPolicies, Pods and Namespaces from the API
// server and cuts them down to the types of package policy. It writes nothing.
package source
