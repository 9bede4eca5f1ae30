// Package egress tests egress addresses: who holds them, how they move, and that no pod leaves with another address.
package egress
