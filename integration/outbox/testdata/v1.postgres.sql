CREATE TABLE IF NOT EXISTS "lanebus_outbox_version" (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS "lanebus_outbox" (
	id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	stored_at  bigint NOT NULL,
	lane       bigint NOT NULL,
	time_ns    bigint NOT NULL,
	tombstone  boolean NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	config     text NOT NULL,
	key        bytea NOT NULL,
	headers    bytea NOT NULL,
	body       bytea NOT NULL
);

CREATE TABLE IF NOT EXISTS "lanebus_outbox_scheduled" (
	id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	due_at     bigint NOT NULL,
	lane       bigint NOT NULL,
	time_ns    bigint NOT NULL,
	tombstone  boolean NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	config     text NOT NULL,
	key        bytea NOT NULL,
	headers    bytea NOT NULL,
	body       bytea NOT NULL
);

CREATE INDEX IF NOT EXISTS "lanebus_outbox_scheduled_due" ON "lanebus_outbox_scheduled" (due_at, id);

CREATE INDEX IF NOT EXISTS "lanebus_outbox_scheduled_message" ON "lanebus_outbox_scheduled" (message_id);

CREATE TABLE IF NOT EXISTS "lanebus_outbox_parked" (
	lane      bigint PRIMARY KEY,
	id        bigint NOT NULL,
	parked_at bigint NOT NULL,
	error     text NOT NULL
);

CREATE TABLE IF NOT EXISTS "lanebus_outbox_relays" (
	id         text PRIMARY KEY,
	expires_at bigint NOT NULL,
	slots      bigint NOT NULL,
	epoch      bigint NOT NULL,
	troubles   text NOT NULL
);

INSERT INTO "lanebus_outbox_version" (version) VALUES (1) ON CONFLICT DO NOTHING;

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES ('1798209529605632', '7953693000642757491', '1798209529605225094', 'false', 't', 'A1', '', E'\\x41', E'\\x', E'\\x31');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES ('1798209529623300', '1481505168345914664', '1800000000123456789', 'false', 'odd', 'a: nothing', '', E'\\x', E'\\x', E'\\x');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES ('1798209529623300', '6057230256215837411', '1800000000123456789', 'false', 'odd', E'b: ''"\\{$1}<é', E'{"partitions":3,"retention_ns":3600000000000,"retention_bytes":1099511627776,"compact":true,"partitioner":"crc32","allow_no_subscribers":true,"exchange":"e\\"x","routing_key":"r\\u0000"}', E'\\x00ff27', E'\\x05656d70747900046c6f6e67c801787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787802c3a90200ff', E'\\x00fe5c783030');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES ('1798209529623300', '8173108441377349811', '1800000000123456789', 'true', 'other', 'c: tombstone', '', E'\\x676f6e65', E'\\x', E'\\x');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES ('1798209529623300', '4774484682074700344', '1800000000123456789', 'false', '123', '456', '', E'\\x373839', E'\\x', E'\\x30');

INSERT INTO lanebus_outbox_scheduled (due_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES ('1000000000000000', '6057230256215837411', '1000000000000000000', 'false', 'odd', 'scheduled', E'{"partitions":3,"retention_ns":3600000000000,"retention_bytes":1099511627776,"compact":true,"partitioner":"crc32","allow_no_subscribers":true,"exchange":"e\\"x","routing_key":"r\\u0000"}', E'\\x00ff27', E'\\x05656d70747900046c6f6e67c801787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787802c3a90200ff', E'\\x00fe5c783030');

INSERT INTO lanebus_outbox_parked (lane, id, parked_at, error) VALUES ('7953693000642757491', '1', '1798209529616381', 'invalid');
