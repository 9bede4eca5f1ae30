package flannel

import "testing"

func TestAK3sThatWasNotRestartedIsAnObstacle(t *testing.T) {
	for config, stillRuns := range map[string]bool{
		"[plugins.'io.containerd.cri.v1.runtime'.cni]\n  conf_dir = \"" + k3sConfDir + "\"\n": true,
		"version = 3\n": false,
	} {
		err := examineK3s(func(string) ([]byte, error) { return []byte(config), nil })
		if (err != nil) != stillRuns {
			t.Errorf("%q gave %v", config, err)
		}
	}
}
