CREATE TABLE IF NOT EXISTS "lanebus_feed_version" (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS "lanebus_feed" (
	feed     text NOT NULL,
	segment  bigint NOT NULL,
	position bigint NOT NULL,
	runner   text NOT NULL DEFAULT '',
	token    text NOT NULL DEFAULT '',
	trouble  text NOT NULL DEFAULT '',
	PRIMARY KEY (feed, segment)
);

CREATE TABLE IF NOT EXISTS "lanebus_feed_runners" (
	feed        text NOT NULL,
	runner      text NOT NULL,
	joined_at   bigint NOT NULL,
	alive_until bigint NOT NULL,
	PRIMARY KEY (feed, runner)
);

CREATE TABLE IF NOT EXISTS "lanebus_feed_sources" (
	feed   text PRIMARY KEY,
	source text NOT NULL
);

INSERT INTO "lanebus_feed_version" (version) VALUES (1) ON CONFLICT DO NOTHING;

INSERT INTO lanebus_feed (feed, segment, position, runner, token, trouble) VALUES
	('public', 0, 9, 'sales-1/7/KZ4QW7NB2X', 'J5TR3MV6YHC2DLPAKZ4QW7NB2X', ''),
	('view', 0, 12, '', 'F3GS6UE2OI7WK4ZB5NQ2XT7RMC', ''),
	('view', 1, 4, 'sales-2/7/OI7WK4ZB5N', 'Q2XT7RMCF3GS6UE2OI7WK4ZB5N', 'apply the event at position 5: no');

INSERT INTO lanebus_feed_runners (feed, runner, joined_at, alive_until) VALUES
	('public', 'sales-1/7/KZ4QW7NB2X', 1767225600000000, 1767225660000000),
	('view', 'sales-2/7/OI7WK4ZB5N', 1767225600000000, 1767225660000000);

INSERT INTO lanebus_feed_sources (feed, source) VALUES ('public', '/sales');
