CREATE TABLE IF NOT EXISTS "lanebus_parking_version" (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS "lanebus_parking" (
	id bigint PRIMARY KEY,
	lot bigint NOT NULL,
	topic text NOT NULL,
	subscription text NOT NULL,
	variant text NOT NULL,
	key_head bytea NOT NULL,
	key_tail bytea NOT NULL,
	tail_hash bytea NOT NULL,
	reason text NOT NULL,
	attempts bigint NOT NULL,
	trials bigint NOT NULL,
	error text NOT NULL,
	first_seq bigint NOT NULL,
	last_seq bigint NOT NULL,
	bytes bigint NOT NULL,
	last_owner bigint NOT NULL,
	last_position bigint NOT NULL,
	oldest_at bigint NOT NULL,
	parked_at bigint NOT NULL,
	due_at bigint NOT NULL,
	token bigint NOT NULL,
	leased_until bigint NOT NULL,
	wanted_until bigint NOT NULL,
	unclean boolean NOT NULL
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);

CREATE UNIQUE INDEX IF NOT EXISTS "lanebus_parking_by_key" ON "lanebus_parking" (lot, key_head, tail_hash);

CREATE INDEX IF NOT EXISTS "lanebus_parking_by_due" ON "lanebus_parking" (lot, reason, due_at) WHERE reason <> '';

CREATE TABLE IF NOT EXISTS "lanebus_parking_messages" (
	key_id bigint NOT NULL,
	seq bigint NOT NULL,
	published_at bigint NOT NULL,
	digest bytea NOT NULL,
	payload bytea NOT NULL,
	PRIMARY KEY (key_id, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);

ALTER TABLE "lanebus_parking_messages" ALTER payload SET STORAGE EXTERNAL;

CREATE TABLE IF NOT EXISTS "lanebus_parking_owners" (
	lot bigint NOT NULL,
	part bigint NOT NULL,
	token bigint NOT NULL,
	previous bigint NOT NULL,
	PRIMARY KEY (lot, part)
);

CREATE TABLE IF NOT EXISTS "lanebus_parking_suspects" (
	lot bigint NOT NULL,
	digest bytea NOT NULL,
	key bytea NOT NULL,
	strikes bigint NOT NULL,
	begun_at bigint NOT NULL,
	PRIMARY KEY (lot, digest)
);

INSERT INTO "lanebus_parking_version" (version) VALUES (1) ON CONFLICT DO NOTHING;

INSERT INTO lanebus_parking (id, lot, topic, subscription, variant, key_head, key_tail, tail_hash, reason, attempts, trials, error,
	first_seq, last_seq, bytes, last_owner, last_position, oldest_at, parked_at, due_at, token, leased_until, wanted_until, unclean)
VALUES (1, -3751916445595038290, 'orders', 'billing', '', '\x6100ff', '\x', '\x', 'failing', 3, 2, 'no funds',
	4, 5, 9, 77, 41, 1700000000000001, 1700000001000000, 1700000002000001, 0, 0, 0, false);
INSERT INTO lanebus_parking (id, lot, topic, subscription, variant, key_head, key_tail, tail_hash, reason, attempts, trials, error,
	first_seq, last_seq, bytes, last_owner, last_position, oldest_at, parked_at, due_at, token, leased_until, wanted_until, unclean)
VALUES (3, -3751916445595038290, 'orders', 'billing', '', '\x6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b', '\x6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b', '\xcd1f8dedeb1611d3793dcbcbff9b01755ec3b12b8f8c437ad553c93b8a6c4d77', 'busy', 0, 0, '',
	1, 1, 3, 77, 41, 1700000000000001, 1700000001000000, 1700000002000003, 99, 1700000003000000, 0, false);
INSERT INTO lanebus_parking_messages (key_id, seq, published_at, digest, payload) VALUES (1, 4, 1700000000000001, '\x04000000000000000000000000000000', '\x6669727374');
INSERT INTO lanebus_parking_messages (key_id, seq, published_at, digest, payload) VALUES (1, 5, 1700000000000001, '\x05000000000000000000000000000000', '\x6e657874');
INSERT INTO lanebus_parking_messages (key_id, seq, published_at, digest, payload) VALUES (3, 1, 1700000000000001, '\x01000000000000000000000000000000', '\x6f6e65');
INSERT INTO lanebus_parking_owners VALUES (-3751916445595038290, 2, 77, 0);
INSERT INTO lanebus_parking_suspects (lot, digest, key, strikes, begun_at) VALUES (-3751916445595038290, '\x01000000000000000000000000000000', '\x6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b', 2, 7000000000000000);
