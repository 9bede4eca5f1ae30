// Package fastpath tests that the fast path changes nothing but the cost of a
// packet. Each test also shows which path really carried its flows.
package fastpath
