// Package chaos mixes the runtime's calls with faults, in an order that a seed
// decides, and checks after each round that nothing was lost or left behind.
package chaos
