module github.com/lanebus/lanebus/store/sqlxstore

go 1.26.0

require (
	github.com/jmoiron/sqlx v1.4.0
	github.com/lanebus/lanebus v0.0.0-20270104102625-4ee0c1a70d7a
)

require github.com/google/uuid v1.6.0 // indirect
