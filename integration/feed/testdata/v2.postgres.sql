CREATE TABLE IF NOT EXISTS "lanebus_feed_sources" (
	feed   text PRIMARY KEY,
	source text NOT NULL
);

INSERT INTO "lanebus_feed_version" (version) VALUES (2) ON CONFLICT DO NOTHING;

INSERT INTO lanebus_feed_sources (feed, source) VALUES ('public', '/sales');
