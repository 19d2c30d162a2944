// Google's Pub/Sub test server, on the loopback port given as the only argument.
package main

import (
	"os"
	"time"

	"cloud.google.com/go/pubsub/v2/pstest"
)

func main() {
	// The real service's shortest deadline is ten seconds, which would make crash tests slow.
	pstest.SetMinAckDeadline(time.Second)
	pstest.NewServerWithAddress("127.0.0.1:" + os.Args[1])
	select {}
}
