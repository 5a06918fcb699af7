package servers

import (
	"errors"
	"math/rand/v2"
	"net"
)

// Ports come from below the range of outgoing connections, or a client could
// take the port of a node while that is down.
const lowestPort, portRange = 16000, 16000

// reserve gives each list one free port per node, held until the cluster closes.
func (c *Cluster) reserve(nodes int, lists ...*[]int) error {
	for _, list := range lists {
		for range nodes {
			port, err := c.reservePort()
			if err != nil {
				return err
			}
			*list = append(*list, port)
		}
	}
	return nil
}

// reservePort binds the UDP port of the same number, which keeps other test
// processes away while nothing listens on the TCP one.
func (c *Cluster) reservePort() (int, error) {
	for range 1000 {
		port := lowestPort + rand.IntN(portRange)
		claim, err := net.ListenPacket("udp", address(port))
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", address(port))
		if err != nil {
			claim.Close()
			continue
		}
		probe.Close()
		c.releases = append(c.releases, func() { claim.Close() })
		return port, nil
	}
	return 0, errors.New("servers: found no free port on loopback")
}

// ReservePorts finds free ports for servers that something else starts.
func ReservePorts(count int) (ports []int, release func(), err error) {
	var holder Cluster
	defer holder.closeOnError(&err)
	err = holder.reserve(count, &ports)
	return ports, holder.Close, err
}
