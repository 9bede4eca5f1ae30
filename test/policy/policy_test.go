package policy

import (
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The tests share one cluster, since an API server is slow to start. Its first
// two nodes share a LAN, and the third is reached through the tunnel.
func TestPolicy(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	fastPath := true
	run := func(t *testing.T, parallel bool, tests ...func(*scene)) {
		for _, test := range tests {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) {
				if parallel {
					t.Parallel()
				}
				s := newScene(t, c)
				s.fastPath = fastPath
				t.Cleanup(s.deletePolicies)
				test(s)
			})
		}
	}
	// These need a cluster with no other policy, or disturb a node.
	run(t, false,
		clusterWithoutPoliciesPaysNothing,
		firstPolicyOnAFullDiskHoldsNewPods,
		firstPolicyCatchesPodsThatAreStarting,
		onlyAPolicysFirstPodChangesChains,
		restartOpensNoGapAndDropsNothing,
		noPodStartsAfterARebootBeforeTheRulesAreBack,
		aFlushOpensNoPodAndTheRulesReturn,
		aFlushLetsNoPodForgeItsAddress,
		whatGotInWithNoRulesAndNoDaemonIsEnded,
		lostRecordsOpenNoPod,
		switchedOffSaysThatPoliciesAreIgnored,
		dryRunFlagRefusesNothing,
		podMissingFromTheAPIIsRefused,
		definitionIsNoticedWhenItComesAndGoes,
		egressByName,
		examplesHoldWhatTheySay,
	)
	packets := []func(*scene){
		randomPoliciesMatchTheModel,
		podUnderDenyPassesNotOnePacket,
		podUnderAllowConnectsAtOnce,
		ownNodeIsKnownByWhereAPacketStarts,
		ipBlockMatchesANodeOnEitherPath,
		reusedAddressInheritsNothing,
		lateAnswerOpensNoFlowForAReusedAddress,
		policySeesTheBackendOfServicesAndHostPorts,
		establishedConnectionsOutliveAChange,
	}
	t.Run("FastPathOn", func(t *testing.T) {
		run(t, true, append([]func(*scene){
			dropsAreNamedAndAFloodHidesNone,
			dropsOfAllNodesAreGathered,
			dryRunRefusesNothingAndItsSuggestionAdmits,
			adminDenyHoldsForPodsThatTheAPIDoesNotShow,
			clusterDenyHoldsFromTheFirstPacket,
			nodePeersFollowLabels,
			udpSenderFollowsAReplacedHostPortPod,
			ruleThatIsNotUnderstoodFailsClosed,
		}, packets...)...)
	})
	t.Run("FastPathOff", func(t *testing.T) {
		fastPath = false
		for _, n := range c.Nodes {
			restart(c, n, syscall.SIGTERM, "--fast-path=false")
		}
		run(t, true, packets...)
	})
}
