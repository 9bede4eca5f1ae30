package addresses

import (
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/internal/owned"
)

// restoredCounts is how long a condition counts. After that, the Service may have been handed to the rival on purpose.
const restoredCounts = 24 * time.Hour

// restored is the addresses that a controller last took back from a rival. It is kept in a condition of the Service,
// which rivals leave alone, so that the next controller knows which addresses the Service should have.
type restored struct {
	addrs []netip.Addr
	// at is in Unix seconds.
	at int64
}

func readRestored(o *corev1.Service, families []bool) restored {
	condition := meta.FindStatusCondition(o.Status.Conditions, owned.RestoredCondition)
	if condition == nil {
		return restored{}
	}
	addrs, _ := parseWish(condition.Message, families) // one that cannot be read has no addresses
	return restored{addrs, condition.LastTransitionTime.Unix()}
}

func (r restored) counts(now time.Time) bool {
	return len(r.addrs) > 0 && now.Sub(time.Unix(r.at, 0)) < restoredCounts
}

func restoredCondition(addrs []netip.Addr, now time.Time) metav1.Condition {
	var texts []string
	for _, a := range addrs {
		texts = append(texts, a.String())
	}
	return metav1.Condition{
		Type: owned.RestoredCondition, Status: metav1.ConditionTrue, Reason: string(Rival),
		Message: strings.Join(texts, ","), LastTransitionTime: metav1.NewTime(now),
	}
}
