CREATE TABLE IF NOT EXISTS "lanebus_parking_version" (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS "lanebus_parking" (
	id integer PRIMARY KEY,
	lot integer NOT NULL,
	topic text NOT NULL,
	subscription text NOT NULL,
	variant text NOT NULL,
	reason text NOT NULL,
	attempts integer NOT NULL,
	trials integer NOT NULL,
	first_seq integer NOT NULL,
	last_seq integer NOT NULL,
	bytes integer NOT NULL,
	last_owner integer NOT NULL,
	last_position integer NOT NULL,
	oldest_at integer NOT NULL,
	parked_at integer NOT NULL,
	due_at integer NOT NULL,
	token integer NOT NULL,
	leased_until integer NOT NULL,
	wanted_until integer NOT NULL,
	unclean integer NOT NULL,
	error text NOT NULL,
	key blob NOT NULL
);

CREATE UNIQUE INDEX IF NOT EXISTS "lanebus_parking_by_key" ON "lanebus_parking" (lot, key);

CREATE INDEX IF NOT EXISTS "lanebus_parking_by_due" ON "lanebus_parking" (lot, reason, due_at);

CREATE TABLE IF NOT EXISTS "lanebus_parking_messages" (
	key_id integer NOT NULL,
	seq integer NOT NULL,
	published_at integer NOT NULL,
	digest blob NOT NULL,
	payload blob NOT NULL,
	PRIMARY KEY (key_id, seq)
);

CREATE TABLE IF NOT EXISTS "lanebus_parking_owners" (
	lot integer NOT NULL,
	part integer NOT NULL,
	token integer NOT NULL,
	PRIMARY KEY (lot, part)
);

CREATE TABLE IF NOT EXISTS "lanebus_parking_suspects" (
	lot integer NOT NULL,
	digest blob NOT NULL,
	key blob NOT NULL,
	strikes integer NOT NULL,
	begun_at integer NOT NULL,
	PRIMARY KEY (lot, digest)
);

INSERT INTO "lanebus_parking_version" (version) VALUES (1) ON CONFLICT DO NOTHING;

INSERT INTO lanebus_parking (id, lot, topic, subscription, variant, key, reason, attempts, trials, error,
	first_seq, last_seq, bytes, last_owner, last_position, oldest_at, parked_at, due_at, token, leased_until, wanted_until, unclean)
VALUES (1, -3751916445595038290, 'orders', 'billing', '', x'6100ff', 'failing', 3, 2, 'no funds',
	4, 5, 9, 77, 41, 1700000000000001, 1700000001000000, 1700000002000001, 0, 0, 0, false);
INSERT INTO lanebus_parking (id, lot, topic, subscription, variant, key, reason, attempts, trials, error,
	first_seq, last_seq, bytes, last_owner, last_position, oldest_at, parked_at, due_at, token, leased_until, wanted_until, unclean)
VALUES (3, -3751916445595038290, 'orders', 'billing', '', x'6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b', 'busy', 0, 0, '',
	1, 1, 3, 77, 41, 1700000000000001, 1700000001000000, 1700000002000003, 99, 1700000003000000, 0, false);
INSERT INTO lanebus_parking_messages (key_id, seq, published_at, digest, payload) VALUES (1, 4, 1700000000000001, x'04000000000000000000000000000000', x'6669727374');
INSERT INTO lanebus_parking_messages (key_id, seq, published_at, digest, payload) VALUES (1, 5, 1700000000000001, x'05000000000000000000000000000000', x'6e657874');
INSERT INTO lanebus_parking_messages (key_id, seq, published_at, digest, payload) VALUES (3, 1, 1700000000000001, x'01000000000000000000000000000000', x'6f6e65');
INSERT INTO lanebus_parking_owners VALUES (-3751916445595038290, 2, 77);
INSERT INTO lanebus_parking_suspects (lot, digest, key, strikes, begun_at) VALUES (-3751916445595038290, x'01000000000000000000000000000000', x'6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b6b', 2, 7000000000000000);
