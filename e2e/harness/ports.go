package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// These lie below the kernel's ephemeral ports, so no outgoing connection takes a port while its node is down.
const firstPort, portCount = 12000, 20000

var ports = struct {
	sync.Mutex
	next int
}{next: rand.IntN(portCount - 100)}

// FreePorts returns the first of count consecutive free loopback ports.
func FreePorts(count int) int {
	ports.Lock()
	defer ports.Unlock()
	run := 0
	for range portCount {
		if ports.next++; ports.next == portCount {
			ports.next, run = 0, 0
		}
		listener, err := net.Listen("tcp", Loopback(firstPort+ports.next))
		if err != nil {
			run = 0
			continue
		}
		listener.Close()
		if run++; run == count {
			return firstPort + ports.next - count + 1
		}
	}
	panic("no free ports on loopback")
}

// Loopback is the address of a local port.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
