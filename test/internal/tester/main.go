// Command tester runs in the cluster lab's pods. It tells each client who
// answered and which source address it saw, and makes requests on demand.
package main

import (
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/podway/podway/test/internal/report"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, os.Interrupt)
	name, err := os.Hostname()
	if err == nil {
		_, err = report.Listen(name)
	}
	if err != nil {
		log.Fatal(err)
	}
	<-stop
}
