// Package bench compares Podway with other set-ups, in one run: see "make bench"
// and docs/performance.md. Its files have the build tag "bench".
package bench
