// Package watermill joins Lanebus and Watermill, in both directions.
//
//   - [New] mounts a Watermill Pub/Sub as a transport, so that a bus runs on
//     SQL, NATS, Redis, SQS or any other of Watermill's backends.
//   - [NewPublisher] and [NewSubscriber] make a bus a Watermill Pub/Sub, so that
//     an existing Router runs on Lanebus's transports.
//   - [Middleware] runs Watermill's handler middleware around a bus handler.
//
// Services need none of this to talk to each other over RabbitMQ or Kafka: both
// libraries use the same wire format.
//
// In a Watermill message, the key is the metadata named [transports.HeaderKey].
package watermill
