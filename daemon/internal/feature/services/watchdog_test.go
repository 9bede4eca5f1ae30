package services

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAWriteThatIsMuchSlowerThanUsualHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w watchdog
		for _, c := range []struct{ takes, hangsAfter time.Duration }{
			{time.Second, 0},
			{6 * time.Second, 5 * time.Second},
			{17 * time.Second, 0},
			{time.Hour, 51 * time.Second},
		} {
			began, hangsAfter := time.Now(), time.Duration(0)
			w.run(func() { time.Sleep(c.takes) }, func() { hangsAfter = time.Since(began) })
			if hangsAfter != c.hangsAfter {
				t.Errorf("a write of %s hangs after %s, want %s", c.takes, hangsAfter, c.hangsAfter)
			}
		}
	})
}
