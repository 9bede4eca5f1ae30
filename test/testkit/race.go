package testkit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/podway/podway/internal/lab"
)

// racing says that podwayd is built with the race detector.
var racing = os.Getenv("PODWAY_LAB_RACE") != ""

// raceLog is where a daemon writes its reports, with its process ID appended.
// Tests kill daemons, so an exit status would not tell.
const raceLog = lab.TempRoot + "/race"

// raceReports returns all that the daemons have reported.
func raceReports() error {
	paths, err := filepath.Glob(raceLog + ".*")
	errs := []error{err}
	for _, path := range paths {
		report, _ := os.ReadFile(path)
		errs = append(errs, fmt.Errorf("podwayd has a data race:\n%s", report))
	}
	return errors.Join(errs...)
}
