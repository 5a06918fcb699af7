module github.com/lanebus/lanebus/store/sqlxstore

go 1.26.0

require (
	github.com/jmoiron/sqlx v1.4.0
	github.com/lanebus/lanebus v0.0.0-20270104114458-78ac978e99fb
)

require github.com/google/uuid v1.6.0 // indirect
