// Package upgrade takes a running cluster from the last release to the working tree, and back.
package upgrade
