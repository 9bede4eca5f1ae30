package workload

import "testing"

func TestName(t *testing.T) {
	for _, c := range []struct {
		pod   string
		owner Owner
		want  string
	}{
		{"debug", Owner{}, "debug"},
		{"web-5d8f-abcde", Owner{"ReplicaSet", "web-5d8f"}, "web"},
		{"bare-abcde", Owner{"ReplicaSet", "bare"}, "bare"},
		{"db-0", Owner{"StatefulSet", "db"}, "db"},
		{"backup-29540160-abcde", Owner{"Job", "backup-29540160"}, "backup"},
		{"migrate-2-abcde", Owner{"Job", "migrate-2"}, "migrate-2"},
		{"proxy-worker-1", Owner{"Node", "worker-1"}, "proxy"},
	} {
		if got := Name(c.pod, c.owner, map[string]string{"pod-template-hash": "5d8f"}); got != c.want {
			t.Errorf("the workload of %s is %s, want %s", c.pod, got, c.want)
		}
	}
}
