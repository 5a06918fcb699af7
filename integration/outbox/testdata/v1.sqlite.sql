CREATE TABLE IF NOT EXISTS "lanebus_outbox_version" (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS "lanebus_outbox" (
	id         integer PRIMARY KEY AUTOINCREMENT,
	stored_at  bigint NOT NULL,
	lane       bigint NOT NULL,
	time_ns    bigint NOT NULL,
	tombstone  boolean NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	config     text NOT NULL,
	key        blob NOT NULL,
	headers    blob NOT NULL,
	body       blob NOT NULL
);

CREATE TABLE IF NOT EXISTS "lanebus_outbox_scheduled" (
	id         integer PRIMARY KEY AUTOINCREMENT,
	due_at     bigint NOT NULL,
	lane       bigint NOT NULL,
	time_ns    bigint NOT NULL,
	tombstone  boolean NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	config     text NOT NULL,
	key        blob NOT NULL,
	headers    blob NOT NULL,
	body       blob NOT NULL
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

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES (1798209529864000, 7953693000642757491, 1798209529863965584, 0, 't', 'A1', '', X'41', X'', X'31');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES (1798209529870000, 511791191934487116, 1800000000123456789, 0, 'odd', 'a: nothing', '', X'', X'', X'');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES (1798209529870000, 6057230256215837411, 1800000000123456789, 0, 'odd', 'b: ''"\{$1}<é', '{"partitions":3,"retention_ns":3600000000000,"retention_bytes":1099511627776,"compact":true,"partitioner":"crc32","allow_no_subscribers":true,"exchange":"e\"x","routing_key":"r\u0000"}', X'00FF27', X'05656D70747900046C6F6E67C801787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787802C3A90200FF', X'00FE5C783030');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES (1798209529870000, 8173108441377349811, 1800000000123456789, 1, 'other', 'c: tombstone', '', X'676F6E65', X'', X'');

INSERT INTO lanebus_outbox (stored_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES (1798209529870000, 4774484682074700344, 1800000000123456789, 0, '123', '456', '', X'373839', X'', X'30');

INSERT INTO lanebus_outbox_scheduled (due_at, lane, time_ns, tombstone, topic, message_id, config, key, headers, body) VALUES (1000000000000000, 6057230256215837411, 1000000000000000000, 0, 'odd', 'scheduled', '{"partitions":3,"retention_ns":3600000000000,"retention_bytes":1099511627776,"compact":true,"partitioner":"crc32","allow_no_subscribers":true,"exchange":"e\"x","routing_key":"r\u0000"}', X'00FF27', X'05656D70747900046C6F6E67C801787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787802C3A90200FF', X'00FE5C783030');

INSERT INTO lanebus_outbox_parked (lane, id, parked_at, error) VALUES (7953693000642757491, 1, 1798209529865000, 'invalid');
