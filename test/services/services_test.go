package services

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("kube-proxy"),
		testkit.Tool("helm"), testkit.Tool("nft"), testkit.Tool("iptables"), testkit.Tool("iptables-legacy"),
		testkit.Tool("conntrack"))
}

// The tests share one cluster, since an API server is slow to start. It begins with kube-proxy.
func TestServices(t *testing.T) {
	w := newWorld(t)
	run := func(t *testing.T, parallel bool, tests ...func(*scene)) {
		for _, test := range tests {
			name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
			t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) {
				if parallel {
					t.Parallel()
				}
				test(&scene{w, t, w.API.For(t)})
			})
		}
	}
	run(t, false, offNeedsNoRightsAndOnNamesThem)
	grantRights(t, w.API)
	run(t, false, switchFromKubeProxyChangesNoAnswer)
	for _, n := range w.Nodes {
		if !hasTable(n) { // the switch was left out
			(&scene{w, t, w.API}).restart(n, proxyFlag)
		}
	}
	t.Run("Behaviour", func(t *testing.T) {
		run(t, true,
			servicesOfOthersAreLeftAlone,
			portsAreMatchedByNameAndUnsetReadyCounts,
			eachEndpointGetsOneShare,
			endpointsMayBeOutsideOrOnTheHostNetwork,
			terminatingEndpointsServeWhileNoneIsReady,
			noEndpointIsRefusedAtOnce,
			localWithEndpointsOnlyElsewhereIsDropped,
			podsAndTheNodeUseAnyEndpointOfALocalLoadBalancer,
			unusedPortsAndAddressesNeverLeave,
			sourceIsKeptWhereKubeProxyKeepsIt,
			podKeepsItsAddressAtEveryWayIn,
			affinityEndsAfterItsTimeout,
			affinityHoldsAtEveryWayIn,
			aServiceWithOverAThousandEndpointsIsServed,
			aServicePastALimitIsLeftOutAndNamed,
			externalIPsCannotTakeWhatTheClusterReliesOn,
			externalIPCannotTakeAnotherNamespacesHostPort,
			handWrittenSliceCannotLeadToTheTunnel,
			sourceRangesGuardTheLoadBalancerAddressAlone,
			proxyModeAddressIsNotCaptured,
			externalIPOfANodeCapturesOnlyItsPorts,
			theSameServiceWinsAnAddressOnEveryNode,
			hintsKeepConnectionsNear,
			connectionsOutliveTheirEndpoint,
			noConnectionFailsWhileEndpointsChange,
			udpSenderFollowsEveryChange,
			healthCheckNodePortCountsLocalEndpoints,
			podwayctlListsEndpointsAndCauses,
		)
	})
	// These disturb a node.
	run(t, false,
		nodePortsAreOnEveryAddressButLoopback,
		affinityOutlivesChangesAndARestart,
		udpSenderFollowsChangesMadeWhileTheDaemonWasDown,
		nothingIsWrittenUntilAllIsSeen,
		damageIsRepaired,
		healthCheckNodePortPassesAnInputPolicyOfDrop,
		forwardPolicyOfDropPassesWhatWasTranslated,
		nodeIsNotReadyWhileItsRulesCannotBeWritten,
		lostFlagKeepsTheRulesAndStopsTheRollout,
		rebootedNodeFindsTheAPIServerWithoutItsClusterIP,
		editOfAnOlderServiceTakesNoOtherNamespacesExternalIP,
		healthzFailsOnANodeThatIsLeaving,
		policyHoldsThroughEveryKindOfService,
		switchBackBreaksNothing,
		nodePortConnectionOutlivesUserSpaceWireGuard,
	)
}
