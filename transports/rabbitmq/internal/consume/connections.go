package consume

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// slotChannels are left free on a member's first connection: one to look at the
// member slots, and two to move between them.
const slotChannels = 3

// connections are those of one member.
type connections []*conn.Connection

// distribute gives each reader a connection with a channel to spare. It dials more
// than the member's own only if the broker's channel_max is too low. The first
// always has a reader, which notices its end.
func (c *subscriber) distribute(ctx context.Context, role string) (all connections, err error) {
	connection, room := c.conn, max(int(c.conn.Client.Config.ChannelMax)-slotChannels, 1)
	all = connections{connection}
	for _, r := range c.readers {
		if room == 0 {
			if connection, err = c.client.Dialer.Dial(ctx, role); err != nil {
				return all, fmt.Errorf("%d queues need another connection at a channel_max of %d: %w", len(c.readers), c.conn.Client.Config.ChannelMax, err)
			}
			all, room = append(all, connection), int(connection.Client.Config.ChannelMax)
		}
		r.conn = connection
		room--
	}
	return all, nil
}

func (all connections) close() {
	for _, connection := range all {
		connection.Close()
	}
}

func (all connections) pause() (resume func()) {
	resumes := make([]func(), len(all))
	for i, connection := range all {
		resumes[i] = connection.Socket.Pause()
	}
	return func() {
		for _, resume := range resumes {
			resume()
		}
	}
}

// openChannel names the setting, where the client says only that its IDs are used up.
func (r *reader) openChannel() (*amqp.Channel, error) {
	ch, err := r.conn.Client.Channel()
	if errors.Is(err, amqp.ErrChannelMax) {
		err = fmt.Errorf("the broker's channel_max is %d, and an ordered subscription needs %d: %w", r.conn.Client.Config.ChannelMax, slotChannels+1, err)
	}
	return ch, err
}
