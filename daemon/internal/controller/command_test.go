package controller

import (
	"strings"
	"testing"
)

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--cluster-cidr=10.244.1.0/16":                        "write 10.244.0.0/16",
		"--cluster-cidr=10.0.0.0/25":                          "--prefix-length-ipv4 24 does not suit",
		"--cluster-cidr=10.0.0.0/8,172.16.0.0/12":             "of one family",
		"--cluster-cidr=fd00::/48 --prefix-length-ipv6=127":   "from 48 to 126",
		"--cluster-cidr=10.0.0.0/8 --service-cidr=soon":       `"soon" for "--service-cidr"`,
		"--cluster-cidr=10.0.0.0/8 --log-level=loud":          `"loud" for "--log-level"`,
		"--grow-cidr=10.245.0.1/16":                           "write 10.245.0.0/16",
		"--grow-cidr=10.245.0.0/31":                           "no room for a pod",
		"--grow-cidr=10.245.0.0/16 --cluster-cidr=10.0.0.0/8": "overlaps --cluster-cidr 10.0.0.0/8",
		"--grow-cidr=10.245.0.0/16 --release-after=0s":        "must be more than 0",
	} {
		cmd := Command()
		cmd.SetArgs(strings.Fields(args))
		cmd.SilenceErrors = true
		if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
