// Package source holds, a folder each, the readers of what is true: the API server, the cluster file and the
// kernel. A source writes nothing.
package source
