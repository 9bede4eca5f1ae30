//go:build vm

package policy

import "testing"

func TestPolicyJudgesTheRealTwoEndsWithIPVS(t *testing.T) { testEveryWayIn(t, 3, "ipvs") }
